"""Terms: immutable, interned and typed. Each op's module holds its type rule, its promises and its NumPy meaning."""
