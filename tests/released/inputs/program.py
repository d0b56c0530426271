import eqsat_tensor as et

x = et.tensor("x", (et.size("n"), 6))
tiles = et.pack(et.pad(x[:, 1:], ((0, 0), (0, 1))), [1], [2])
program = et.function([x], [et.for_(0, 3, 1, tiles, lambda i, total: et.exp(total) * 0.5).sum(2)])
