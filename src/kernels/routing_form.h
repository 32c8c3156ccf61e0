// The forms that dynamic routing takes in public code. The twin and the kernels read this one description.
#pragma once

#include <cstdint>

#include "kernels/routing_shape.h"

namespace flashcaps::kernels {

// A parent has its sum's direction. These give its length from the sum's, r.
enum class SquashKind : uint8_t {
  kSmoothed,  // r² / (1 + r²), as our own networks have it: kSquashEpsilon enters only where r divides.
  kSabour,    // r² / (1 + r²)
  kHalf,      // r² / (0.5 + r²)
  kExp,       // 1 - e^-r
  kUnit,      // 1
};

// Added to each squared length, except by kSmoothed.
inline constexpr double kLengthEpsilon = 1e-12;

struct RoutingForm {
  SquashKind squash = SquashKind::kSmoothed;
  bool over_children = false;  // The softmax's axis, which is otherwise the parents'.
  bool leaky = false;          // The softmax has a further logit of zero.
  bool cosine = false;         // A vote and its parent agree by their cosine, not their dot product.
  bool accumulate = true;      // An agreement is added to its logit, and does not replace it.
  bool detach = false;         // No gradient passes through the couplings.

  bool operator==(const RoutingForm&) const = default;

  // Of every vote, while all logits are zero.
  float first_coupling(const RoutingShape& shape) const {
    return 1 / static_cast<float>((over_children ? shape.children : shape.parents) + (leaky ? 1 : 0));
  }

  // Of given votes, a forward keeps so many numbers for each: the later iterations' couplings, and for a cosine their
  // logits and the vote's length; or only the last couplings, if they are detached.
  int64_t kept_shares(int64_t iterations) const {
    if (iterations == 1 || detach) return iterations == 1 ? 0 : 1;
    return cosine ? 2 * iterations - 1 : iterations - 1;
  }

  // As one argument of an operator. The default is 0.
  int64_t code() const {
    return static_cast<int64_t>(squash) << 5 | over_children << 4 | leaky << 3 | cosine << 2 | !accumulate << 1 |
           detach;
  }
  static RoutingForm of_code(int64_t code) {
    const auto has = [code](int bit) { return (code >> bit & 1) != 0; };
    return {static_cast<SquashKind>(code >> 5), has(4), has(3), has(2), !has(1), has(0)};
  }
};

// A softmax over the children spans a whole sweep, so each sample's parent keeps these numbers for it. A coupling is
// scale × e^(logit - shift).
enum SoftmaxField : uint8_t {
  kShift,
  kPeak,   // The largest logit.
  kTotal,  // Σ e^(logit - shift)
  kScale,
  kMeanGradient,  // Σ coupling × its gradient, in a backward.
  kSoftmaxFields,
};

// One axis of a window that slides over a map. Negative padding crops the map.
struct WindowAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  // How many windows fit. The size may be symbolic.
  auto count(const auto& size) const { return (size + before + after - dilation * (kernel - 1) - 1) / stride + 1; }
};

}  // namespace flashcaps::kernels
