func.func @main(%a: tensor<256x64xf16>, %b: tensor<64x256xf16>) -> tensor<256x256xf16> {
  %cst = arith.constant 0.0 : f16
  %c0 = arith.constant 0 : index
  %0 = tensor.empty() : tensor<256x256xf16>
  %1 = scf.forall (%i, %i_0) = (0, 0) to (256, 256) step (16, 32) shared_outs(%out = %0) -> (tensor<256x256xf16>) {
    %2 = tensor.extract_slice %a[%i, 0] [16, 64] [1, 1] : tensor<256x64xf16> to tensor<16x64xf16>
    %3 = vector.transfer_read %2[%c0, %c0], %cst {in_bounds = [true, true]} : tensor<16x64xf16>, vector<16x64xf16>
    %4 = tensor.extract_slice %b[0, %i_0] [64, 32] [1, 1] : tensor<64x256xf16> to tensor<64x32xf16>
    %5 = vector.transfer_read %4[%c0, %c0], %cst {in_bounds = [true, true]} : tensor<64x32xf16>, vector<64x32xf16>
    %6 = arith.extf %cst : f16 to f32
    %7 = vector.broadcast %6 : f32 to vector<16x32xf32>
    %8 = arith.extf %3 : vector<16x64xf16> to vector<16x64xf32>
    %9 = arith.extf %5 : vector<64x32xf16> to vector<64x32xf32>
    %10 = vector.contract {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>} %8, %9, %7 {eqsat.relaxed} : vector<16x64xf32>, vector<64x32xf32> into vector<16x32xf32>
    %11 = arith.truncf %10 : vector<16x32xf32> to vector<16x32xf16>
    %12 = tensor.extract_slice %out[%i, %i_0] [16, 32] [1, 1] : tensor<256x256xf16> to tensor<16x32xf16>
    %13 = vector.transfer_write %11, %12[%c0, %c0] {in_bounds = [true, true]} : vector<16x32xf16>, tensor<16x32xf16>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %13 into %out[%i, %i_0] [16, 32] [1, 1] : tensor<16x32xf16> into tensor<256x256xf16>
    }
  } {eqsat.stages = 1 : i64, eqsat.warps = 4 : i64, mapping = [#gpu.block<y>, #gpu.block<x>]}
  return %1 : tensor<256x256xf16>
}
