"""The places where pi is set up. `protocol` says what each kind offers, and `kinds` chooses one."""
