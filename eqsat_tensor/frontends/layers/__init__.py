"""The layers that models are made of, spelled with the builders. Every size may be symbolic unless it is an `int`."""
