// How an image is known again. Model files store these values, so they must never change.
#pragma once

#include <c10/util/Half.h>

#include "data/picture.h"

namespace flashcaps::data {

// The 6×6 lowest cosine coefficients of an image's brightness, with white as 1; the first is the mean. Compression and
// shrinking hardly change them, and the distance between two is the root-mean-square difference of the blurred images.
inline constexpr int64_t kFingerprintSide = 6;
using Fingerprint = std::array<c10::Half, kFingerprintSide * kFingerprintSide>;

Fingerprint fingerprint_of(const Picture& picture);

// Of what conversions keep of a name: "17" for "cats/17.png", and "[17]" for "d.npz:x[17]". Never 0.
uint32_t hash_of_name(std::string_view name);

struct Identity {
  uint64_t digest;  // As ImageFacts'.
  // Both are zeros for a signal, where only the digest was recorded, and for the later ones of many savings of a
  // picture.
  uint32_t name = 0;
  Fingerprint fingerprint{};
};

}  // namespace flashcaps::data
