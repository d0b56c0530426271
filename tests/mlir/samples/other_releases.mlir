// Every function here is in the spelling of an older or a newer release than MLIR 22.
func private @declared(f32)

func @std(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
  %c0 = constant 0 : index
  %zero = constant 0.0 : f32
  %size = dim %x, %c0 : tensor<?xf32>
  %small = cmpi "slt", %size, %n : index
  %count = select %small, %size, %n : index
  %part = subtensor %x[0] [%count] [1] : tensor<?xf32> to tensor<?xf32>
  %r = linalg.pad_tensor %part low[1] high[0] {
  ^bb0(%i: index):
    linalg.yield %zero : f32
  } : tensor<?xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}

func.func @named(%a: tensor<2x3xf32>, %b: tensor<4x3xf32>) -> tensor<2x4xf32> {
  %one = arith.constant 1.0 : f32
  %e = linalg.init_tensor [2, 4] : tensor<2x4xf32>
  %start = linalg.fill(%one, %e) : f32, tensor<2x4xf32> -> tensor<2x4xf32>
  %p = linalg.matmul_transpose_b ins(%a, %b : tensor<2x3xf32>, tensor<4x3xf32>) outs(%start : tensor<2x4xf32>) -> tensor<2x4xf32>
  %q = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%p, %p : tensor<2x4xf32>, tensor<2x4xf32>) outs(%e : tensor<2x4xf32>) -> tensor<2x4xf32>
  %r = linalg.map ins(%q : tensor<2x4xf32>) outs(%e : tensor<2x4xf32>) (%in: f32) {
    %larger = arith.maxf %in, %one : f32
    linalg.yield %larger : f32
  }
  return %r : tensor<2x4xf32>
}

func.func @packing(%x: tensor<?xf32>, %packed: tensor<2x4xf32>) -> (tensor<?x2xf32>, tensor<?xf32>) {
  %wide = tensor.expand_shape %x [[0, 1]] : tensor<?xf32> into tensor<?x2xf32>
  %p = tensor.pack %x inner_dims_pos = [0] inner_tiles = [4] into %packed : tensor<?xf32> -> tensor<2x4xf32>
  %u = tensor.unpack %p inner_dims_pos = [0] inner_tiles = [4] into %x : tensor<2x4xf32> -> tensor<?xf32>
  return %wide, %u : tensor<?x2xf32>, tensor<?xf32>
}

func.func @lanes(%v: vector<2x4xf32>, %at: i32) -> vector<2x4xf32> {
  %row = vector.extract %v[1] : vector<2x4xf32>
  %item = vector.extractelement %row[%at : i32] : vector<4xf32>
  %pair = vector.splat %item : vector<2xf32>
  %part = vector.extract_strided_slice %row offsets = [2], sizes = [2], strides = [1] : vector<4xf32> to vector<2xf32>
  %sum = arith.addf %pair, %part : vector<2xf32>
  %r = vector.insert_strided_slice %sum, %v offsets = [0, 1], strides = [1] : vector<2xf32> into vector<2x4xf32>
  return %r : vector<2x4xf32>
}

func.func @generic(%x: tensor<8xf32>, %n: index) -> tensor<?xf32> {
  %r = "tensor.extract_slice"(%x, %n) {operand_segment_sizes = dense<[1, 0, 1, 0]> : vector<4xi32>,
      static_offsets = [1], static_sizes = [-1], static_strides = [2]} : (tensor<8xf32>, index) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

func.func @newer(%x: tensor<4xf32>, %v: vector<8x16xf16>, %w: vector<16x16xf16>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %m = memref.alloc() alignment = 64 : memref<4xf32>
  %item = memref.load %m[%c0] nontemporal(true) : memref<4xf32>
  %p = xegpu.dpas %v, %w <{layout_a = #xegpu.layout<inst_data = [8, 16]>}> : vector<8x16xf16>, vector<16x16xf16> -> vector<8x16xf32>
  %sum = linalg.elementwise <add> ins(%x, %x : tensor<4xf32>, tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  %r = linalg.elementwise <sin> ins(%sum : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
