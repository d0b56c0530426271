"""The thread pool, in LLVM IR so that it needs neither a C compiler nor the GIL.

`eqsat_parallel(task, captured, scratch, trips, threads)` runs `task(captured, scratch, begin, end)` over 0..trips.
The caller works too, and waits only for workers that have joined: a sleeping one costs it nothing. Chunks are claimed
one at a time and shrink as the work runs out. A second caller that finds the pool busy runs its loop alone.

`gate` holds the job's number in its high half, then an open bit (65536), then the count of workers inside.

`eqsat_call_with_guests` makes the threads of an OpenMP library the workers for one call. That takes one of OpenMP's
barriers, not one for each loop: on a busy machine each can wait a whole time slice for a thread that has no core.
"""

SOURCE = """
; An idle worker polls for about a millisecond, so that loops in quick succession find it awake.
@polls = private constant i64 500000
@gate = internal global i64 0, align 128
@next = internal global i64 0, align 128
@busy = internal global i64 0, align 128
@cores = internal global i64 1
@workers = internal global i64 0
@sleepers = internal global i64 0
@tickets = internal global i64 0
@status = internal global i32 0
@hosts = internal global i64 0 ; calls that have guests
@openmp_parallel = internal global ptr null
@openmp_thread = internal global ptr null
@python_call = internal global ptr null
@job = internal global {ptr, ptr, ptr, i64, i64} zeroinitializer, align 128
@mutex = internal global [16 x i64] zeroinitializer, align 128
@wake = internal global [16 x i64] zeroinitializer, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)

; Runs once at the start, and again in a forked child, which inherits no workers. OpenMP would wait for its own.
define void @eqsat_reset_pool() {
  store ptr null, ptr @openmp_parallel
  store i64 0, ptr @hosts
  store i64 0, ptr @gate
  store i64 0, ptr @busy
  store i64 0, ptr @workers
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  ret void
}

define internal void @work(i64 %thread) {
entry:
  %job = load {ptr, ptr, ptr, i64, i64}, ptr @job
  %task = extractvalue {ptr, ptr, ptr, i64, i64} %job, 0
  %captured = extractvalue {ptr, ptr, ptr, i64, i64} %job, 1
  %shared = extractvalue {ptr, ptr, ptr, i64, i64} %job, 2
  %trips = extractvalue {ptr, ptr, ptr, i64, i64} %job, 3
  %threads = extractvalue {ptr, ptr, ptr, i64, i64} %job, 4
  %scratch = getelementptr {ptr, i64}, ptr %shared, i64 %thread
  %parts = shl i64 %threads, 1
  %wanted = icmp slt i64 %thread, %threads
  br i1 %wanted, label %look, label %done
look:
  %begin = load atomic i64, ptr @next monotonic, align 8
  %left = sub i64 %trips, %begin
  %some = icmp sgt i64 %left, 0
  br i1 %some, label %claim, label %done
claim:
  %share = udiv i64 %left, %parts
  %size = call i64 @llvm.smax.i64(i64 %share, i64 1)
  %end = add i64 %begin, %size
  %swap = cmpxchg ptr @next, i64 %begin, i64 %end monotonic monotonic
  %mine = extractvalue {i64, i1} %swap, 1
  br i1 %mine, label %run, label %look
run:
  %result = call i32 %task(ptr %captured, ptr %scratch, i64 %begin, i64 %end)
  %fine = icmp eq i32 %result, 0
  br i1 %fine, label %look, label %failed
failed:
  store atomic i32 %result, ptr @status monotonic, align 4
  br label %done
done:
  ret void
}

; Whether the gate shows an open job other than `seen`.
define internal i1 @offers(i64 %gate, i64 %seen) {
  %number = lshr i64 %gate, 32
  %new = icmp ne i64 %number, %seen
  %bit = and i64 %gate, 65536
  %open = icmp ne i64 %bit, 0
  %both = and i1 %new, %open
  ret i1 %both
}

; Now and then a poller offers its core to the thread that it waits for. Not at first, since under load the core would
; be gone for a whole time slice.
define internal void @relax(i64 %polls) {
  %phase = and i64 %polls, 16383
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

; Works on the open job, unless that is `seen`. Gives the number of the last job that it has joined.
define internal i64 @visit(i64 %seen) {
entry:
  br label %look
look:
  %gate = load atomic i64, ptr @gate acquire, align 8
  %offered = call i1 @offers(i64 %gate, i64 %seen)
  br i1 %offered, label %enter, label %none
enter:
  %fuller = add i64 %gate, 1
  %swap = cmpxchg ptr @gate, i64 %gate, i64 %fuller acquire monotonic
  %inside = extractvalue {i64, i1} %swap, 1
  br i1 %inside, label %join, label %look
join:
  %number = lshr i64 %gate, 32
  %thread = atomicrmw add ptr @tickets, i64 1 monotonic
  call void @work(i64 %thread)
  atomicrmw sub ptr @gate, i64 1 release
  ret i64 %number
none:
  ret i64 %seen
}

define internal ptr @worker(ptr %unused) {
entry:
  %limit = load i64, ptr @polls
  br label %poll
poll:
  %seen = phi i64 [-1, %entry], [%seen, %yield], [%number, %poll], [%seen, %awake]
  %idle = phi i64 [0, %entry], [%idler, %yield], [0, %poll], [0, %awake]
  %number = call i64 @visit(i64 %seen)
  %worked = icmp ne i64 %number, %seen
  br i1 %worked, label %poll, label %wait
wait:
  %idler = add i64 %idle, 1
  %patient = icmp slt i64 %idle, %limit
  br i1 %patient, label %yield, label %retire
yield:
  call void @relax(i64 %idler)
  br label %poll
retire:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %last = load atomic i64, ptr @gate seq_cst, align 8
  %late = call i1 @offers(i64 %last, i64 %seen)
  br i1 %late, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wake, ptr @mutex)
  br label %awake
awake:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %poll
}

; Starts workers until there are `wanted`, or the system gives no more.
define internal void @hire(i64 %wanted) {
entry:
  %handle = alloca ptr
  br label %count
count:
  %workers = load i64, ptr @workers
  %few = icmp slt i64 %workers, %wanted
  br i1 %few, label %start, label %done
start:
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr null)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %hired, label %done
hired:
  %thread = load ptr, ptr %handle
  call i32 @pthread_detach(ptr %thread)
  %more = add i64 %workers, 1
  store i64 %more, ptr @workers
  br label %count
done:
  ret void
}

define i32 @eqsat_parallel(ptr %task, ptr %captured, ptr %scratch, i64 %trips, i64 %most) {
entry:
  %threads = call i64 @llvm.smin.i64(i64 %trips, i64 %most)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %ask, label %alone
ask:
  %swap = cmpxchg ptr @busy, i64 0, i64 1 acquire monotonic
  %free = extractvalue {i64, i1} %swap, 1
  br i1 %free, label %post, label %alone
alone:
  %own = call i32 %task(ptr %captured, ptr %scratch, i64 0, i64 %trips)
  ret i32 %own
post:
  %hosts = load atomic i64, ptr @hosts monotonic, align 8
  %has_guests = icmp ne i64 %hosts, 0
  %others = sub i64 %threads, 1
  %helpers = select i1 %has_guests, i64 0, i64 %others
  call void @hire(i64 %helpers)
  %job0 = insertvalue {ptr, ptr, ptr, i64, i64} poison, ptr %task, 0
  %job1 = insertvalue {ptr, ptr, ptr, i64, i64} %job0, ptr %captured, 1
  %job2 = insertvalue {ptr, ptr, ptr, i64, i64} %job1, ptr %scratch, 2
  %job3 = insertvalue {ptr, ptr, ptr, i64, i64} %job2, i64 %trips, 3
  %job4 = insertvalue {ptr, ptr, ptr, i64, i64} %job3, i64 %threads, 4
  store {ptr, ptr, ptr, i64, i64} %job4, ptr @job
  store i64 0, ptr @next
  store i64 1, ptr @tickets
  store i32 0, ptr @status
  atomicrmw add ptr @gate, i64 4295032832 seq_cst ; the next number, and open
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %all_awake = icmp eq i64 %sleepers, 0
  %quiet = or i1 %all_awake, %has_guests
  br i1 %quiet, label %run, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wake)
  br label %run
run:
  call void @work(i64 0)
  atomicrmw sub ptr @gate, i64 65536 acq_rel
  br label %drain
drain:
  %polls = phi i64 [0, %run], [%more, %yield]
  %gate = load atomic i64, ptr @gate acquire, align 8
  %inside = and i64 %gate, 65535
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %yield
yield:
  %more = add i64 %polls, 1
  call void @relax(i64 %more)
  br label %drain
done:
  %status = load i32, ptr @status
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %status
}

; For kernels that were compiled on another machine, which may have had more cores.
define i32 @eqsat_parallel_within_cores(ptr %task, ptr %captured, ptr %scratch, i64 %trips, i64 %most) {
  %cores = load atomic i64, ptr @cores monotonic, align 8
  %threads = call i64 @llvm.smin.i64(i64 %most, i64 %cores)
  %status = call i32 @eqsat_parallel(ptr %task, ptr %captured, ptr %scratch, i64 %trips, i64 %threads)
  ret i32 %status
}

define void @eqsat_set_cores(i64 %cores) {
  store atomic i64 %cores, ptr @cores monotonic, align 8
  ret void
}

; The record holds a function, its arguments, its result and whether it is done. Thread 0 is the one that called.
define internal void @team_member(ptr %record) {
entry:
  %done_at = getelementptr ptr, ptr %record, i64 3
  %ask = load ptr, ptr @openmp_thread
  %thread = call i32 %ask()
  %is_host = icmp eq i32 %thread, 0
  br i1 %is_host, label %host, label %guest
host:
  %given = load {ptr, ptr}, ptr %record
  %function = extractvalue {ptr, ptr} %given, 0
  %arguments = extractvalue {ptr, ptr} %given, 1
  %call = load ptr, ptr @python_call
  atomicrmw add ptr @hosts, i64 1 monotonic
  %result = call ptr %call(ptr %function, ptr %arguments)
  atomicrmw sub ptr @hosts, i64 1 monotonic
  %result_at = getelementptr ptr, ptr %record, i64 2
  store ptr %result, ptr %result_at
  store atomic i64 1, ptr %done_at release, align 8
  ret void
guest:
  %seen = phi i64 [-1, %entry], [%number, %guest]
  %idle = phi i64 [0, %entry], [%idler, %guest]
  %number = call i64 @visit(i64 %seen)
  %worked = icmp ne i64 %number, %seen
  %more = add i64 %idle, 1
  %idler = select i1 %worked, i64 1, i64 %more
  call void @relax(i64 %idler)
  %done = load atomic i64, ptr %done_at acquire, align 8
  %stays = icmp eq i64 %done, 0
  br i1 %stays, label %guest, label %leave
leave:
  ret void
}

; Calls a Python function with a tuple of arguments. The caller holds the GIL.
define ptr @eqsat_call_with_guests(ptr %function, ptr %arguments) {
entry:
  %record = alloca [16 x ptr], align 128
  %start = load ptr, ptr @openmp_parallel
  %known = icmp ne ptr %start, null
  br i1 %known, label %team, label %plain
plain:
  %call = load ptr, ptr @python_call
  %answer = call ptr %call(ptr %function, ptr %arguments)
  ret ptr %answer
team:
  %first = insertvalue [4 x ptr] zeroinitializer, ptr %function, 0
  %both = insertvalue [4 x ptr] %first, ptr %arguments, 1
  store [4 x ptr] %both, ptr %record
  call void %start(ptr @team_member, ptr %record, i32 0, i32 0)
  %result_at = getelementptr ptr, ptr %record, i64 2
  %result = load ptr, ptr %result_at
  ret ptr %result
}

; Takes `GOMP_parallel`, `omp_get_thread_num` and `PyObject_CallObject`.
define void @eqsat_set_openmp(ptr %parallel, ptr %thread, ptr %call) {
  store ptr %call, ptr @python_call
  store ptr %thread, ptr @openmp_thread
  store ptr %parallel, ptr @openmp_parallel
  ret void
}
"""
