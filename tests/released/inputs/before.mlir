func.func @kept(%x: tensor<4xf32>) -> tensor<2xf32> {
  %a = tensor.extract_slice %x[1] [3] [1] : tensor<4xf32> to tensor<3xf32>
  %b = tensor.extract_slice %a[1] [2] [1] : tensor<3xf32> to tensor<2xf32>
  return %b : tensor<2xf32>
}
func.func @broken(%x: tensor<4xf32>) -> tensor<2xf32> {
  %a = tensor.extract_slice %x[0] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %a : tensor<2xf32>
}
func.func @foreign(%x: f32) -> f32 {
  %y = "other.op"(%x) : (f32) -> f32
  return %y : f32
}
