"""The numbers that both kernels share, as in ``_native/input.h``. ``store`` says what they mean."""

NEGATIVE, POSITIVE, SKIPPED, OMITTED = range(4)
FRACTIONAL = 16
