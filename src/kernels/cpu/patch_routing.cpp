#include "kernels/cpu/patch_routing.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/patch_routing.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/matrix_product-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Classes = Pack<1>;

// A piece of x of this size stays in the L1 cache while all classes use it.
constexpr int64_t kPiecePatches = 64;
constexpr int64_t kPieceChannels = 64;

// Copies it into `piece`, in fp32. The patches of all images count as one run.
HWY_INLINE void load_piece(const PatchRoutingCall& call, int64_t first_patch, int64_t patches, int64_t first_channel,
                           int64_t channels, float* piece) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  for (int64_t patch = 0; patch < patches; ++patch) {
    const int64_t first = (first_patch + patch) * call.patch_step + first_channel;
    for (int64_t at = 0; at < channels; at += kVectorLanes) {
      const auto load = [&](auto tag) FLASHCAPS_INLINE_LAMBDA {
        const auto* from = static_cast<const hn::TFromD<decltype(tag)>*>(call.x) + first + at;
        prefetch_to_l2(from + kPieceChannels);
        return channels - at >= kVectorLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, channels - at);
      };
      hn::StoreU(call.is_half ? hn::PromoteTo(Floats(), load(halves)) : load(Floats()), Floats(),
                 piece + patch * kPieceChannels + at);
    }
  }
}

// Of one vector of classes in one image: calls body(offset, vote, coupling) for each patch, as often as it is called.
class Couplings {
 public:
  HWY_INLINE Couplings(const float* votes, int64_t patches, int64_t step)
      : votes_(votes), end_(patches * step), step_(step), peak_(Classes::load(votes)), scale_(Classes::all(1)) {
    for (int64_t at = step; at < end_; at += step) peak_ = peak_.max(Classes::load(votes + at));
    Classes total = Classes::all(0);
    (*this)([&](int64_t, const Classes&, const Classes& weight) FLASHCAPS_INLINE_LAMBDA { total = total + weight; });
    scale_ = Classes::all(1) / total;
  }

  template <class Body>
  HWY_INLINE void operator()(const Body& body) const {
    for (int64_t at = 0; at < end_; at += step_) {
      const Classes vote = Classes::load(votes_ + at);
      body(at, vote, exp_of_negative(vote - peak_) * scale_);
    }
  }

 private:
  const float* votes_;
  int64_t end_, step_;
  Classes peak_, scale_;
};

}  // namespace

void route_image(const PatchRoutingCall& call, int64_t image, const float* weight, float* parts) {
  const int64_t padded = round_up(call.classes, kPaddedClasses);
  HWY_ALIGN float piece[kPiecePatches * kPieceChannels];
  for (int64_t patch = image * call.patches, end = patch + call.patches; patch < end; patch += kPiecePatches) {
    const int64_t patches = std::min(kPiecePatches, end - patch);
    for (int64_t channel = 0; channel < call.channels; channel += kPieceChannels) {
      const int64_t channels = std::min(kPieceChannels, call.channels - channel);
      load_piece(call, patch, patches, channel, channels, piece);
      multiply_small({patches,
                      round_up(call.classes, kVectorLanes),
                      channels,
                      {piece, kPieceChannels},
                      {weight + channel * padded, padded},
                      call.votes + patch * padded,
                      padded,
                      channel > 0});
    }
  }
  for (int64_t label = 0; label < call.classes; label += kVectorLanes) {
    const int64_t first = image * call.patches * padded + label;
    Couplings(call.votes + first, call.patches,
              padded)([&](int64_t at, const Classes& vote, const Classes& coupling)
                          FLASHCAPS_INLINE_LAMBDA { (coupling * vote).store(parts + first + at); });
  }
}

// With parts c·v and their gradient g, that of a vote is c·(g·(1 + v) - Σ g·c·v).
void gradient_of_votes(const PatchRoutingCall& call, int64_t image, float* gradient) {
  const int64_t padded = round_up(call.classes, kPaddedClasses);
  for (int64_t label = 0; label < call.classes; label += kVectorLanes) {
    const int64_t first = image * call.patches * padded + label;
    const Couplings for_patches(call.votes + first, call.patches, padded);
    Classes shared = Classes::all(0);
    for_patches([&](int64_t at, const Classes& vote, const Classes& coupling) FLASHCAPS_INLINE_LAMBDA {
      shared = shared.plus_product(Classes::load(gradient + first + at), coupling * vote);
    });
    for_patches([&](int64_t at, const Classes& vote, const Classes& coupling) FLASHCAPS_INLINE_LAMBDA {
      const Classes own = Classes::load(gradient + first + at);
      (coupling * (own.plus_product(own, vote) - shared)).store(gradient + first + at);
    });
  }
}

// For some channels, over all patches in order.
void gradient_of_weight(const PatchRoutingCall& call, int64_t first_channel, int64_t last_channel,
                        const float* gradient, float* grad_weight) {
  const int64_t padded = round_up(call.classes, kPaddedClasses);
  HWY_ALIGN float piece[kPiecePatches * kPieceChannels];
  for (int64_t patch = 0, end = call.images * call.patches; patch < end; patch += kPiecePatches) {
    const int64_t patches = std::min(kPiecePatches, end - patch);
    for (int64_t channel = first_channel; channel < last_channel; channel += kPieceChannels) {
      const int64_t channels = std::min(kPieceChannels, last_channel - channel);
      load_piece(call, patch, patches, channel, channels, piece);
      multiply_small({call.classes,
                      channels,
                      patches,
                      {gradient + patch * padded, 1, padded},
                      {piece, kPieceChannels},
                      grad_weight + channel,
                      call.channels,
                      patch > 0});
    }
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(route_image);
HWY_EXPORT(gradient_of_votes);
HWY_EXPORT(gradient_of_weight);

void patch_routing_forward(const PatchRoutingCall& call, const float* weight, float* parts, ParallelFor parallel_for) {
  parallel_for(call.images, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) HWY_DYNAMIC_DISPATCH(route_image)(call, image, weight, parts);
  });
}

void patch_routing_backward(const PatchRoutingCall& call, float* gradient, float* grad_weight,
                            ParallelFor parallel_for) {
  constexpr int64_t kJobChannels = 128;
  parallel_for(call.images, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) HWY_DYNAMIC_DISPATCH(gradient_of_votes)(call, image, gradient);
  });
  if (grad_weight == nullptr) return;
  parallel_for(ceil_div(call.channels, kJobChannels), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(gradient_of_weight)
    (call, begin * kJobChannels, std::min(call.channels, end * kJobChannels), gradient, grad_weight);
  });
}

}  // namespace flashcaps::kernels
#endif
