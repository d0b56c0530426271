// A ragged matmul with bias and ReLU.
func.func @layer(%a: tensor<1000x517xf32>, %b: tensor<517x1023xf32>, %bias: tensor<1023xf32>) -> tensor<1000x1023xf32> {
  %cst = arith.constant 0.0 : f32
  %0 = tensor.empty() : tensor<1000x1023xf32>
  %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<1000x1023xf32>) -> tensor<1000x1023xf32>
  %2 = linalg.matmul ins(%a, %b : tensor<1000x517xf32>, tensor<517x1023xf32>) outs(%1 : tensor<1000x1023xf32>) -> tensor<1000x1023xf32>
  %3 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%2, %bias : tensor<1000x1023xf32>, tensor<1023xf32>) outs(%0 : tensor<1000x1023xf32>) {
  ^bb0(%in: f32, %in_0: f32, %out: f32):
    %5 = arith.addf %in, %in_0 : f32
    linalg.yield %5 : f32
  } -> tensor<1000x1023xf32>
  %4 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%3 : tensor<1000x1023xf32>) outs(%0 : tensor<1000x1023xf32>) {
  ^bb0(%in: f32, %out: f32):
    %6 = arith.maximumf %in, %cst : f32
    linalg.yield %6 : f32
  } -> tensor<1000x1023xf32>
  return %4 : tensor<1000x1023xf32>
}
