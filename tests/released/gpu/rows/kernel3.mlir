func.func @main(%r: tensor<512x256xf32>) -> tensor<512xf32> {
  %cst = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %cst_0 = arith.constant dense<0.0> : vector<4xf32>
  %0 = tensor.empty() : tensor<512xf32>
  %1 = scf.forall (%i) = (0) to (512) step (4) shared_outs(%out = %0) -> (tensor<512xf32>) {
    %2 = tensor.extract_slice %r[%i, 0] [4, 256] [1, 1] : tensor<512x256xf32> to tensor<4x256xf32>
    %3 = vector.transfer_read %2[%c0, %c0], %cst {in_bounds = [true, true]} : tensor<4x256xf32>, vector<4x256xf32>
    %4 = vector.multi_reduction <add>, %3, %cst_0 {eqsat.relaxed} [1] : vector<4x256xf32> to vector<4xf32>
    %5 = tensor.extract_slice %out[%i] [4] [1] : tensor<512xf32> to tensor<4xf32>
    %6 = vector.transfer_write %4, %5[%c0] {in_bounds = [true]} : vector<4xf32>, tensor<4xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %6 into %out[%i] [4] [1] : tensor<4xf32> into tensor<512xf32>
    }
  } {eqsat.stages = 1 : i64, eqsat.warps = 2 : i64, mapping = [#gpu.block<x>]}
  return %1 : tensor<512xf32>
}
