"""The problem in plain torch, written by eqsat-tensor. With `wide`, every float is a float64."""

import base64

import torch


def make(device, wide=False):
    def real(dtype):
        return torch.float64 if wide else dtype

    c0 = torch.frombuffer(bytearray(base64.b64decode("AAA=")), dtype=torch.float16).reshape(()).to(device, real(torch.float16)).expand(())
    def problem(x0, x1):
        t0 = c0.expand([256, 256]).to(real(torch.float16))
        t1 = torch.matmul(x0.to(real(torch.float16)).permute([0, 1]), x1.to(real(torch.float16)).permute([0, 1]))
        return t1
    return problem
