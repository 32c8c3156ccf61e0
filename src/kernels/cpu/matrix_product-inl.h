// For other kernels. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_MATRIX_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_MATRIX_PRODUCT_INL_H
#undef FLASHCAPS_MATRIX_PRODUCT_INL_H
#else
#define FLASHCAPS_MATRIX_PRODUCT_INL_H
#endif

#include "kernels/cpu/matrix_product.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// On this thread, and reading the operands where they lie, so they should be in the cache. `right` has a column step
// of 1.
void multiply_small(const Product& product);

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
