// The backbone for signals: thousands of random dilated filters, each with levels that are drawn from its responses to
// the training signals. A feature is the share of a segment of the time that a response is above its level, as in
// MiniRocket (Dempster et al., 2021), but with a soft edge, so that an export agrees and gradients exist.
#include <ATen/ATen.h>

#include "base/random.h"
#include "models/backbones/backbone.h"
#include "ops/filter_shares.h"

namespace flashcaps::models {
namespace {

using kernels::kFilterLevels, kernels::kFilterTaps, kernels::kGroupFilters;

// Two to an octave, from 1 to that at which a filter spans the signal. Equal ones lie together.
std::vector<int64_t> dilations_for(int64_t length, int64_t groups) {
  const double octaves = std::max(0.0, std::log2(static_cast<double>(length - 1) / (kFilterTaps - 1)));
  const int64_t steps = std::min(groups, static_cast<int64_t>(2 * octaves) + 1);
  std::vector<int64_t> dilations(groups);
  for (int64_t group = 0; steps > 1 && group < groups; ++group) {
    const int64_t step = group * steps / groups;
    dilations[group] =
        static_cast<int64_t>(std::exp2(octaves * static_cast<double>(step) / static_cast<double>(steps - 1)) + 1e-6);
  }
  for (int64_t& dilation : dilations) dilation = std::max<int64_t>(dilation, 1);
  return dilations;
}

// Without the run of equal values that fills a shorter signal out. signals [B,C,L] -> [B,1,1]
at::Tensor own_lengths(const at::Tensor& signals, const at::Tensor& times) {
  const at::Tensor differs = (signals - signals.slice(2, -1)).abs().amax(1, true).gt(0);
  const at::Tensor before_run = (times.add(1) * differs.to(at::kLong)).amax(2, true);
  // The last value alone is no run.
  return (before_run + before_run.eq(times.slice(0, -1)).to(at::kLong)).clamp_min(1);
}

// The channels as the filters may read them: with a shorter signal repeated, and as it was filled out, which tells its
// length; and then the steps of both from one value to the next. [B,C,1,L] -> [B,kReadings × C,L]
constexpr int64_t kReadings = 4;
at::Tensor readings_of(const at::Tensor& images) {
  const at::Tensor signals = images.squeeze(2);
  const at::Tensor times = at::arange(signals.sym_size(2), signals.options().dtype(at::kLong));
  const at::Tensor repeated = signals.gather(2, times.remainder(own_lengths(signals, times)).expand_as(signals));
  const at::Tensor both = at::cat({repeated, signals}, 1);
  return at::cat({both, at::constant_pad_nd(both.slice(2, 1) - both.slice(2, 0, -1), {0, 1})}, 1);
}

class FilterBank final : public Backbone {
 public:
  FilterBank(nn::Parameters& parameters, const DataShape& input, const ModelOptions& options)
      : channels_(input.channels),
        groups_(kernels::ceil_div(options.filters, kGroupFilters)),
        dilations_(dilations_for(input.size.width, groups_)),
        mixtures_(parameters.declare(
            {.name = "filters.bank.mixtures", .shape = {groups_, kReadings * channels_}, .lr_scale = 0})),
        taps_(parameters.declare(
            {.name = "filters.bank.taps", .shape = {groups_, kFilterTaps, kGroupFilters}, .lr_scale = 0})),
        levels_(parameters.declare(
            {.name = "filters.bank.levels", .shape = {groups_, kFilterLevels, kGroupFilters}, .lr_scale = 0})),
        gains_(parameters.declare({.name = "filters.bank.gains", .shape = levels_.shape, .lr_scale = 0})) {
    if (input.size.height != 1)
      throw UsageError("{} takes its filters from signals, so only training on those makes one", kPresetOfSignals);
    // Short segments would make noisy features.
    const int64_t length = input.size.width;
    const int64_t segments = std::clamp<int64_t>(length / 32, std::min<int64_t>(8, length / 3), 16);
    group = "filters";
    shape = {groups_ * kFilterLevels * kGroupFilters, {1, segments}};
    is_light = is_drawn_from_data = true;
    floats_per_image = static_cast<double>(2 * kReadings * channels_ * length);
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode /*mode*/) const override {
    const ops::FilterBank bank{mixtures_.value, dilations_, taps_.value, levels_.value, gains_.value};
    return ops::filter_shares(readings_of(images), bank, shape.size.width).unsqueeze(1).permute({0, 3, 1, 2});
  }

  nn::NamedTensors draw_from(const at::Tensor& images, const Random& random) const override {
    const ops::FilterBank bank{at::zeros(mixtures_.shape, at::kFloat), dilations_, at::empty(taps_.shape, at::kFloat),
                               at::empty(levels_.shape, at::kFloat), at::empty(gains_.shape, at::kFloat)};
    const int64_t length = images.size(3);
    const bool lengths_differ =
        (own_lengths(images.squeeze(2), at::arange(length)) < 0.9 * static_cast<double>(length)).any().item<bool>();
    for (int64_t at = 0; at < groups_; ++at) {
      // A third of the groups read steps. A model that has seen no filling would only be misled by it.
      draw_filters(bank, at, (at % 3 == 1 ? 2 : 0) + (lengths_differ ? at % 2 : 0), random[at]);
      const at::Tensor example = images.narrow(0, random[at]["example"].below(images.size(0)), 1);
      draw_levels(bank, at, ops::filter_responses(readings_of(example), bank, at)[0], random[at]["level"]);
    }
    return {{mixtures_.name, bank.mixtures},
            {taps_.name, bank.taps},
            {levels_.name, bank.levels},
            {gains_.name, bank.gains}};
  }

 private:
  // Three filters in four have no mean, and so ignore a signal's level.
  void draw_filters(const ops::FilterBank& bank, int64_t at, int64_t reading, const Random& random) const {
    constexpr int64_t kMostMixed = 3;
    for (int64_t part = random["parts"].below(std::min(kMostMixed, channels_)); part >= 0; --part) {
      const int64_t channel = random["channel"][part].below(channels_) + reading * channels_;
      const double weight = random["weight"][part].normal();
      bank.mixtures[at][channel] = weight + std::copysign(0.2, weight);
    }
    const at::Tensor taps = bank.taps[at];
    for (int64_t tap = 0; tap < taps.numel(); ++tap)
      taps.data_ptr<float>()[tap] = static_cast<float>(random["tap"][tap].normal());
    const at::Tensor centred = taps.narrow(1, 0, 3 * kGroupFilters / 4);
    centred.sub_(centred.mean(0));
  }

  // A level is the response at some moment. Its edge is a tenth as wide as the nearest quarter of the responses.
  static void draw_levels(const ops::FilterBank& bank, int64_t at, const at::Tensor& responses, const Random& random) {
    constexpr double kLeastWidth = 1e-4;  // Well above the rounding of a response to a flat signal.
    std::vector<int64_t> moments(kFilterLevels * kGroupFilters);
    for (int64_t own = 0; int64_t& moment : moments) moment = random[own++].below(responses.size(1));
    const at::Tensor levels = responses.t().gather(0, at::tensor(moments).view({kFilterLevels, kGroupFilters}));
    const at::Tensor some = responses.slice(1, 0, {}, 1 + responses.size(1) / 256);
    const at::Tensor near = std::get<0>((some - levels.unsqueeze(2)).abs().kthvalue(1 + some.size(1) / 4, 2));
    bank.levels[at].copy_(levels);
    bank.gains[at].copy_((0.1 * near + kLeastWidth).reciprocal());
  }

  int64_t channels_;
  int64_t groups_;
  std::vector<int64_t> dilations_;
  const nn::Parameter& mixtures_;
  const nn::Parameter& taps_;
  const nn::Parameter& levels_;
  const nn::Parameter& gains_;
};

}  // namespace

std::unique_ptr<Backbone> make_filter_bank(nn::Parameters& parameters, const DataShape& data_shape,
                                           const ModelOptions& options) {
  return construct<FilterBank>(parameters, data_shape, options);
}

}  // namespace flashcaps::models
