func.func @window(%x: tensor<16xf32>) -> tensor<4xf32> {
  %a = tensor.extract_slice %x[2] [8] [1] : tensor<16xf32> to tensor<8xf32>
  %b = tensor.extract_slice %a[1] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return %b : tensor<4xf32>
}
