// The custom forms that the other samples leave out. These functions are parsed and printed, never run.
!scattered = !xegpu.tensor_desc<4xf32, #xegpu.scatter_tdesc_attr<>>

func.func @tensors(%t: tensor<8xf32>, %q: tensor<?x8xf32>, %i: index, %s: f32, %shape: tensor<2xi32>, %p: tensor<?x?xf32>) {
  %0 = tensor.generate %i {
  ^bb0(%at: index):
    tensor.yield %s : f32
  } : tensor<?xf32>
  %1 = tensor.bitcast %t : tensor<8xf32> to tensor<8xi32>
  %2 = tensor.cast %t : tensor<8xf32> to tensor<*xf32>
  %3 = tensor.rank %2 : tensor<*xf32>
  %4 = tensor.reshape %t(%shape) : (tensor<8xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  %5 = tensor.expand_shape %0 [[0, 1]] output_shape [%i, 2] : tensor<?xf32> into tensor<?x2xf32>
  %6 = tensor.insert_slice %t into %q[%i, 0] [1, 8] [1, 1] {tag} : tensor<8xf32> into tensor<?x8xf32>
  %7 = tensor.pad %t nofold low[0] high[0] {
  ^bb0(%at: index):
    tensor.yield %s : f32
  } {tag = "kept"} : tensor<8xf32> to tensor<8xf32>
  %8 = tensor.splat %s[%i] : tensor<?xf32>
  %9 = linalg.unpack %p outer_dims_perm = [0] inner_dims_pos = [0] inner_tiles = [%i] into %t : tensor<?x?xf32> -> tensor<8xf32>
  %10 = linalg.transpose ins(%p : tensor<?x?xf32>) outs(%p : tensor<?x?xf32>) permutation = [1, 0] {tag}
  %11 = linalg.generic {indexing_maps = [affine_map<(d) -> (d)>], iterator_types = ["parallel"], doc = "é\n"} outs(%t : tensor<8xf32>) attrs = {tag} {
  ^bb0(%out: f32):
    %at = linalg.index 0 : index
    %item = tensor.extract %t[%at] : tensor<8xf32>
    linalg.yield %item : f32
  } -> tensor<8xf32>
  %12 = bufferization.alloc_tensor() copy(%t) : tensor<8xf32>
  %13 = bufferization.materialize_in_destination %t in %12 : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %14 = bufferization.to_buffer %t read_only : tensor<8xf32> to memref<8xf32>
  %15 = bufferization.to_tensor %14 restrict writable : memref<8xf32> to tensor<8xf32>
  bufferization.dealloc_tensor %12 : tensor<8xf32>
  %16 = arith.constant sparse<[[1]], [2.0]> : tensor<4xf32>
  %17 = tensor.empty() : tensor<4xf32, "encoded">
  return
}

func.func @scalars(%i: index, %n: i32, %s: f32, %c: i1, %lanes: vector<4xi1>) {
  %0:2 = affine.delinearize_index %i into (4, %i) : index, index
  %1 = affine.linearize_index disjoint [%0#0, %0#1] by (4, %i) : index
  %2 = affine.max affine_map<(d0)[s0] -> (-d0 - 3, s0 ceildiv 4 - d0 * 2, -(d0 mod 3))>(%i)[%1]
  %3 = arith.truncf %s to_nearest_even fastmath<fast> : f32 to f16
  %4 = arith.extf %3 : f16 to f64
  %5 = arith.trunci %n overflow<nuw> : i32 to i8
  %6 = arith.divsi %n, %n exact : i32
  %7 = arith.select %lanes, %lanes, %lanes : vector<4xi1>, vector<4xi1>
  %8 = math.fpowi %s, %n : f32, i32
  %9 = math.isnan %s : f32
  %10 = math.fma %s, %s, %s : f32
  %11 = math.ipowi %n, %n : i32
  %12 = math.absi %n : i32
  %13 = math.atan2 %s, %s : f32
  %14 = arith.negf %s : f32
  %15 = arith.remui %n, %n : i32
  %16 = index.constant -3
  %17 = index.add %16, %i
  %18 = index.castu %17 : index to i16
  %19 = ub.poison : f32
  %20 = builtin.unrealized_conversion_cast %i, %n : index, i32 to !llvm.ptr
  %21 = gpu.lane_id upper_bound 32
  %22 = gpu.subgroup_id : index
  %23 = arith.constant true
  gpu.barrier
  cf.assert %c, "a \22quoted\22 reason"
  scf.for unsigned %k = %n to %n step %n : i32 {
    scf.if %c {
      vector.print str "here"
    }
  } {tag}
  scf.forall (%a, %b) in (2, %i) {
    vector.print %a : index punctuation <comma>
  }
  %24 = affine.for %k = max affine_map<()[s0] -> (0, s0)>()[%i] to 9 iter_args(%sum = %s) -> (f32) {
    affine.yield %sum : f32
  }
  return
}

func.func @memory(%m: memref<8x8xf32>, %bytes: memref<64xi8, 3>, %shape: memref<1xi32>, %i: index, %s: f32,
                  %v: vector<4xf32>, %mask: vector<4xi1>, %at: vector<4xindex>, %address: ui64) {
  %0 = vector.gather %m[%i, %i] [%at], %mask, %v : memref<8x8xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.scatter %m[%i, %i] [%at], %mask, %v : memref<8x8xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32>
  %1 = vector.maskedload %m[%i, %i], %mask, %v : memref<8x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %m[%i, %i], %mask, %v : memref<8x8xf32>, vector<4xi1>, vector<4xf32>
  vector.mask %mask { vector.transfer_write %v, %m[%i, %i] : vector<4xf32>, memref<8x8xf32> } : vector<4xi1>
  %2 = vector.shuffle %v, %v [0, 7, -1] : vector<4xf32>, vector<4xf32>
  %3 = vector.constant_mask [1, 2] : vector<4x4xi1>
  %4 = vector.from_elements %s, %s : vector<2xf32>
  %5 = vector.vscale
  %6 = vector.broadcast %s : f32 to vector<2x[4]xf32>
  memref.store %s, %m[%i, %i] {nontemporal = true} : memref<8x8xf32>
  %7 = memref.reinterpret_cast %m to offset: [0], sizes: [64], strides: [1] : memref<8x8xf32> to memref<64xf32>
  %8 = memref.view %bytes[%i][] : memref<64xi8, 3> to memref<4xf32, 3>
  %9 = memref.get_global @global : memref<2xf32>
  %10 = memref.extract_aligned_pointer_as_index %m : memref<8x8xf32> -> index
  %11:6 = memref.extract_strided_metadata %m : memref<8x8xf32> -> memref<f32>, index, index, index, index, index
  %12 = memref.cast %m : memref<8x8xf32> to memref<?x8xf32>
  %13 = memref.dim %12, %i : memref<?x8xf32>
  %14 = memref.rank %m : memref<8x8xf32>
  %15 = memref.collapse_shape %m [[0, 1]] : memref<8x8xf32> into memref<64xf32>
  %16 = memref.expand_shape %15 [[0, 1]] output_shape [4, 16] : memref<64xf32> into memref<4x16xf32>
  %17 = memref.reshape %m(%shape) : (memref<8x8xf32>, memref<1xi32>) -> memref<64xf32>
  linalg.fill ins(%s : f32) outs(%m : memref<8x8xf32>)
  %18 = xegpu.create_nd_tdesc %address, shape : [%i, 32], strides : [32, 1] : ui64 -> !xegpu.tensor_desc<8x16xf32>
  %19 = xegpu.create_tdesc %address, %at : ui64, vector<4xindex> -> !scattered
  %20 = xegpu.update_offset %19, %at : !scattered, vector<4xindex>
  xegpu.prefetch %20 : !scattered
  %21 = xegpu.load %20, %mask : !scattered, vector<4xi1> -> vector<4xf32>
  xegpu.store %21, %address[%at], %mask <{chunk_size = 1}> : vector<4xf32>, ui64, vector<4xindex>, vector<4xi1>
  return
}

memref.global @global : memref<2xf32> = uninitialized
ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %found = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.op<"func.func">
    transform.yield
  }
}
