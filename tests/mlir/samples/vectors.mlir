func.func @transfers(%x: tensor<5x6xf32>, %i: index) -> tensor<5x6xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %filler = arith.constant 9.0 : f32
  %mask = vector.create_mask %c3, %i : vector<4x4xi1>
  %a = vector.transfer_read %x[%i, %c3], %filler {permutation_map = affine_map<(i, j) -> (j, i)>} : tensor<5x6xf32>, vector<4x4xf32>
  %b = vector.mask %mask { vector.transfer_read %x[%c0, %c0], %filler : tensor<5x6xf32>, vector<4x4xf32> } : vector<4x4xi1> -> vector<4x4xf32>
  %c = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
                        iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %a : vector<4x4xf32>, vector<4x4xf32> into vector<4x4xf32>
  %r = vector.transfer_write %c, %x[%c0, %i], %mask {in_bounds = [true, false]} : vector<4x4xf32>, tensor<5x6xf32>
  return %r : tensor<5x6xf32>
}

func.func @lanes(%v: vector<2x4xf32>, %s: f32) -> (vector<8xf32>, f32, vector<4xindex>) {
  %row = vector.extract %v[1] : vector<4xf32> from vector<2x4xf32>
  %t = vector.transpose %v, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %sums = vector.multi_reduction <add>, %t, %row [1] : vector<4x2xf32> to vector<4xf32>
  %pair = vector.extract_strided_slice %sums {offsets = [1], sizes = [2], strides = [1]} : vector<4xf32> to vector<2xf32>
  %outer = vector.outerproduct %pair, %row, %v : vector<2xf32>, vector<4xf32>
  %all = vector.broadcast %s : f32 to vector<2x4xf32>
  %fused = vector.fma %outer, %all, %v : vector<2x4xf32>
  %patched = vector.insert_strided_slice %pair, %fused {offsets = [1, 2], strides = [1]} : vector<2xf32> into vector<2x4xf32>
  %set = vector.insert %s, %patched[0, 0] : f32 into vector<2x4xf32>
  %flat = vector.shape_cast %set : vector<2x4xf32> to vector<8xf32>
  %largest = vector.reduction <maximumf>, %flat : vector<8xf32> into f32
  %steps = vector.step : vector<4xindex>
  return %flat, %largest, %steps : vector<8xf32>, f32, vector<4xindex>
}

// -----

func.func @buffers(%m: memref<4x4xi32>, %n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %copy = memref.alloc() {alignment = 16} : memref<4x4xi32>
  memref.copy %m, %copy : memref<4x4xi32> to memref<4x4xi32>
  %row = memref.subview %copy[1, 0] [1, 4] [1, 1] : memref<4x4xi32> to memref<4xi32, strided<[1], offset: 4>>
  scf.for %i = %c0 to %n step %c1 {
    %v = vector.transfer_read %m[%i, %c0], %zero {in_bounds = [true]} : memref<4x4xi32>, vector<4xi32>
    %w = vector.load %row[%c0] : memref<4xi32, strided<[1], offset: 4>>, vector<4xi32>
    %sum = arith.addi %v, %w overflow<nsw> : vector<4xi32>
    vector.store %sum, %row[%c0] : memref<4xi32, strided<[1], offset: 4>>, vector<4xi32>
  }
  %r = memref.load %copy[%c1, %c1] : memref<4x4xi32>
  memref.dealloc %copy : memref<4x4xi32>
  return %r : i32
}

func.func @unmodelled(%m: memref<8xf32>, %n: index, %limit: i32) -> i32 {
  affine.for %i = 0 to %n step 2 {
    %item = affine.load %m[%i + 1] : memref<8xf32>
    %root = math.cbrt %item : f32
    affine.store %root, %m[symbol(%n) - %i] : memref<8xf32>
  }
  %one = arith.constant 1 : i32
  %r = scf.while (%k = %one) : (i32) -> i32 {
    %more = arith.cmpi slt, %k, %limit : i32
    scf.condition(%more) %k : i32
  } do {
  ^bb0(%k: i32):
    %next = arith.addi %k, %k : i32
    scf.yield %next : i32
  }
  "other.sink"(%r) <{level = 2 : i8}> ({
    "other.use"(%one) : (i32) -> ()
  }) {note = #other.thing<a -> b, "}">} : (i32) -> ()
  return %r : i32
}

// -----

#tile = #xegpu.layout<inst_data = [8, 16]>
gpu.module @kernels {
  gpu.func @blocks(%a: memref<16x16xf16>, %c: memref<16x16xf32>) kernel {
    %x = gpu.block_id x
    %from = xegpu.create_nd_tdesc %a : memref<16x16xf16> -> !xegpu.tensor_desc<16x16xf16, #tile>
    xegpu.prefetch_nd %from[0, 0] <{l1_hint = #xegpu.cache_hint<cached>}> : !xegpu.tensor_desc<16x16xf16, #tile>
    %v = xegpu.load_nd %from[%x, 0] : !xegpu.tensor_desc<16x16xf16, #tile> -> vector<16x16xf16>
    %p = xegpu.dpas %v, %v : vector<16x16xf16>, vector<16x16xf16> -> vector<16x16xf32>
    %start = xegpu.create_nd_tdesc %c[0, 0] : memref<16x16xf32> -> !xegpu.tensor_desc<16x16xf32, #tile>
    %to = xegpu.update_nd_offset %start, [%x, 0] : !xegpu.tensor_desc<16x16xf32, #tile>
    xegpu.store_nd %p, %to : vector<16x16xf32>, !xegpu.tensor_desc<16x16xf32, #tile>
    gpu.return
  }
}
