#same = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i, 0)>
!matrix = tensor<4x6xf32>

module @model attributes {test.origin = "tests", "test.a key" = [1, 2.5 : f32, unit, {nested = true}]} {
  memref.global "private" constant @table : memref<2xi32> = dense<[1, 2]> {alignment = 64 : i64}

  func.func @layer(%x: !matrix {test.role = "input"}, %w: tensor<6x3xf32>) -> (tensor<4x3xf32> {test.role = "output"})
      attributes {llvm.emit_c_interface} {
    // The bias is given bit by bit.
    %bias = arith.constant dense<"0x0000803F0000004000004040"> : tensor<3xf32>
    %zero = arith.constant 0.0 : f32
    %e = tensor.empty() : tensor<4x3xf32>
    %b = linalg.broadcast ins(%bias : tensor<3xf32>) outs(%e : tensor<4x3xf32>) dimensions = [0]
    %p = linalg.matmul {tag = 7 : i32} ins(%x, %w : !matrix, tensor<6x3xf32>) outs(%b : tensor<4x3xf32>) -> tensor<4x3xf32> loc(#here)
    %r = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
        ins(%p : tensor<4x3xf32>) outs(%e : tensor<4x3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %positive = arith.cmpf ogt, %in, %zero : f32
      %kept = arith.select %positive, %in, %zero : f32
      linalg.yield %kept : f32
    } -> tensor<4x3xf32>
    return %r : tensor<4x3xf32>
  }

  func.func @rows(%x: !matrix) -> (tensor<4x1xf32>, !matrix, tensor<6xf32>) {
    %lowest = arith.constant 0xFF800000 : f32
    %e = tensor.empty() : tensor<4x1xf32>
    %start = linalg.fill ins(%lowest : f32) outs(%e : tensor<4x1xf32>) -> tensor<4x1xf32>
    %max = linalg.generic {indexing_maps = [#same, #row], iterator_types = ["parallel", "reduction"]}
        ins(%x : !matrix) outs(%start : tensor<4x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %next = arith.maximumf %out, %in : f32
      linalg.yield %next : f32
    } -> tensor<4x1xf32>
    %soft = linalg.softmax dimension(1) ins(%x : !matrix) outs(%x : !matrix) -> !matrix
    %ones = arith.constant dense<1.0> : tensor<6xf32>
    %sum = linalg.reduce { arith.addf } ins(%x : !matrix) outs(%ones : tensor<6xf32>) dimensions = [0]
    return %max, %soft, %sum : tensor<4x1xf32>, !matrix, tensor<6xf32>
  }

  func.func @shapes(%x: tensor<?x6xf32>, %n: index) -> (tensor<?xf32>, tensor<?x2x4xf32>, tensor<2xindex>) {
    %c0 = arith.constant 0 : index
    %filler = arith.constant -1.5 : f32
    %rows = tensor.dim %x, %c0 : tensor<?x6xf32>
    %pad = tensor.pad %x low[0, 1] high[%n, 1] {
    ^bb0(%i: index, %j: index):
      %whole = arith.index_cast %j : index to i32
      %real = arith.sitofp %whole : i32 to f32
      tensor.yield %real : f32
    } : tensor<?x6xf32> to tensor<?x8xf32>
    %flat = tensor.collapse_shape %pad [[0, 1]] : tensor<?x8xf32> into tensor<?xf32>
    %both = tensor.concat dim(0) %flat, %flat : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    %e = tensor.empty(%rows) : tensor<?x2x4xf32>
    %packed = linalg.pack %x padding_value(%filler : f32) inner_dims_pos = [1] inner_tiles = [4] into %e
        : tensor<?x6xf32> -> tensor<?x2x4xf32>
    %half = affine.apply affine_map<(d0)[s0] -> ((d0 - s0 * 3) floordiv 2 + d0 mod 3)>(%rows)[%n]
    %listed = tensor.from_elements %rows, %half : tensor<2xindex>
    return %both, %packed, %listed : tensor<?xf32>, tensor<?x2x4xf32>, tensor<2xindex>
  }

  func.func @loops(%x: tensor<10xf32>, %flag: i1) -> tensor<10xf32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %tiled = scf.forall (%i) = (0) to (10) step (4) shared_outs(%out = %x) -> (tensor<10xf32>) {
      %size = affine.min affine_map<(d0) -> (10 - d0, 4)>(%i)
      %tile = tensor.extract_slice %out[%i] [%size] [1] : tensor<10xf32> to tensor<?xf32>
      %twice = linalg.map { arith.addf } ins(%tile, %tile : tensor<?xf32>, tensor<?xf32>) outs(%tile : tensor<?xf32>)
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %twice into %out[%i] [%size] [1] : tensor<?xf32> into tensor<10xf32>
      }
    } {mapping = [#gpu.block<x>]}
    %first = tensor.extract %x[%c0] : tensor<10xf32>
    %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %tiled, %sum = %first) -> (tensor<10xf32>, f32) {
      %item = tensor.extract %t[%i] : tensor<10xf32>
      %next = arith.addf %sum, %item fastmath<contract> : f32
      %u = tensor.insert %next into %t[%i] : tensor<10xf32>
      scf.yield %u, %next : tensor<10xf32>, f32
    }
    %chosen = scf.if %flag -> tensor<10xf32> {
      scf.yield %r#0 : tensor<10xf32>
    } else {
      %all = tensor.splat %r#1 : tensor<10xf32>
      scf.yield %all : tensor<10xf32>
    }
    return %chosen : tensor<10xf32>
  }

  func.func @weights(%x: tensor<2xf32>) -> tensor<2xf32> {
    %w = arith.constant dense_resource<blob> : tensor<2xf32>
    %r = arith.mulf %x, %w : tensor<2xf32>
    %again = call @twice(%r) : (tensor<2xf32>) -> tensor<2xf32>
    return %again : tensor<2xf32>
  }

  func.func private @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
    %r = "arith.addf"(%x, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    return %r : tensor<2xf32>
  }

  func.func private @elsewhere(tensor<*xf32>, complex<f32>)
}
#here = loc("model.py":3:4)

{-#
  dialect_resources: {
    builtin: {
      blob: "0x040000000000404000008040"
    }
  }
#-}
