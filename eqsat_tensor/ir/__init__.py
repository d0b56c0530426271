"""Terms, which are immutable, interned and typed; index expressions; scopes; and the interpreter. It defines no op."""
