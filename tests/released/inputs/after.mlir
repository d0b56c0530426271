func.func @kept(%x: tensor<4xf32>) -> tensor<2xf32> {
  %a = tensor.extract_slice %x[2] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %a : tensor<2xf32>
}
func.func @broken(%x: tensor<4xf32>) -> tensor<2xf32> {
  %a = tensor.extract_slice %x[1] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return %a : tensor<2xf32>
}
func.func @foreign(%x: f32) -> f32 {
  %y = "other.op"(%x) : (f32) -> f32
  return %y : f32
}
