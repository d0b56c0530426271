"""The problem in plain torch, written by eqsat-tensor. With `wide`, every float is a float64."""

import base64

import torch


def make(device, wide=False):
    def real(dtype):
        return torch.float64 if wide else dtype

    c0 = torch.frombuffer(bytearray(base64.b64decode("AAAAAA==")), dtype=torch.float32).reshape(()).to(device, real(torch.float32)).expand(())
    def problem(x0):
        t0 = c0.expand([512]).to(real(torch.float32))
        t1 = x0.expand([512, 256]).sum((1,)).to(real(torch.float32))
        return t1
    return problem
