/* For results that must equal NumPy's to the bit. */
#ifndef STREAMPR_ROUNDING_H
#define STREAMPR_ROUNDING_H

#include "compiler.h"

/* Never fused with a later addition, which some processors would do and Python does not. */
INLINE double unfused_product(double a, double b) {
    volatile double product = a * b;
    return product;
}

#endif
