// A loop in steps of 4, whose bounds are known only at run time. docs/guide/checking.md peels it.
func.func @main(%x: tensor<12xf32>, %lb: index, %ub: index) -> tensor<12xf32> {
  %c4 = arith.constant 4 : index
  %y = scf.for %i = %lb to %ub step %c4 iter_args(%t = %x) -> tensor<12xf32> {
    %old = tensor.extract %t[%i] : tensor<12xf32>
    %new = arith.negf %old : f32
    %next = tensor.insert %new into %t[%i] : tensor<12xf32>
    scf.yield %next : tensor<12xf32>
  }
  return %y : tensor<12xf32>
}
