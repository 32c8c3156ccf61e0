// Narrow integers, packed into 32-bit words that are stored as floats. Highway includes this once for each instruction
// set.
#if defined(FLASHCAPS_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_WORDS_INL_H
#undef FLASHCAPS_WORDS_INL_H
#else
#define FLASHCAPS_WORDS_INL_H
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

using Words = hn::RebindToSigned<Floats>;
using Lanes = Pack<1>;

inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

HWY_INLINE hn::Vec<Words> bits_of(const Lanes& x) { return hn::BitCast(Words(), x.parts[0]); }
HWY_INLINE Lanes with_bits(hn::Vec<Words> bits) { return {hn::BitCast(Floats(), bits)}; }

// sums + the products of the words' parts. VNNI takes the bytes of `tokens` as unsigned.
template <bool kInBytes>
HWY_INLINE hn::Vec<Words> plus_products(hn::Vec<Words> sums, hn::Vec<Words> tokens, hn::Vec<Words> weights) {
  const hn::Repartition<int16_t, Words> halves;
  if constexpr (kInBytes) {
    return hn::SumOfMulQuadAccumulate(Words(), hn::BitCast(hn::Repartition<uint8_t, Words>(), tokens),
                                      hn::BitCast(hn::Repartition<int8_t, Words>(), weights), sums);
  } else if constexpr (kHasVnni) {
    auto unused = hn::Zero(Words());
    return hn::ReorderWidenMulAccumulate(Words(), hn::BitCast(halves, tokens), hn::BitCast(halves, weights), sums,
                                         unused);
  } else {
    return hn::Add(sums, hn::WidenMulPairwiseAdd(Words(), hn::BitCast(halves, tokens), hn::BitCast(halves, weights)));
  }
}

// Adding this rounds a float to an integer, and leaves that in its low bits.
inline constexpr float kRounder = 12'582'912;

// The low bits of `rounded`(0) and the next ones, as one word.
template <int kParts, class Part>
HWY_INLINE Lanes word_of(const Part& rounded) {
  constexpr int kBits = 32 / kParts;
  auto word = bits_of(rounded(0));
  FLASHCAPS_UNROLL
  for (int part = 1; part < kParts; ++part) {
    word = hn::OrAnd(hn::ShiftLeftSame(bits_of(rounded(part)), part * kBits), word,
                     hn::Set(Words(), (1 << (part * kBits)) - 1));
  }
  return with_bits(word);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
