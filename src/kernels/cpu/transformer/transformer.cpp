#include "kernels/cpu/transformer/transformer.h"

#include <bit>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/transformer/transformer.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/transformer/integers-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

Rounded weights_of(const IntegerLayer& layer) { return {layer.panels.get(), layer.inputs, layer.is_in_bytes}; }

// Calls body(first panel, panels) for some of `tiles` tiles that are as even as possible.
template <class Body>
HWY_INLINE void for_tiles(int64_t panels, int64_t tiles, int64_t begin, int64_t end, const Body& body) {
  for (int64_t tile = begin; tile < end; ++tile)
    body(panels * tile / tiles, panels * (tile + 1) / tiles - panels * tile / tiles);
}

// From the highest power down.
HWY_INLINE Lanes polynomial(const Lanes& x, float highest, auto... factors) {
  Lanes sum = Lanes::all(highest);
  ((sum = Lanes::all(factors).plus_product(sum, x)), ...);
  return sum;
}

// These two are minimax fits, which take half the instructions of the exact functions. Their results are rounded to
// integers that are coarser than their errors. This is right to 3e-5.
HWY_INLINE Lanes rough_gelu(const Lanes& x) {
  const Lanes distance{hn::Min(magnitude(x).parts[0], hn::Set(Floats(), 4.6F))};
  const Lanes root_of_tail =
      polynomial(distance, -0.00053471979F, 0.0032239172F, 0.007264483F, -0.052845847F, -0.16686117F, 0.84085458F);
  const Lanes square = root_of_tail * root_of_tail;
  return {hn::NegMulAdd(distance.parts[0], (square * square).parts[0], x.max(Lanes::all(0)).parts[0])};
}

// 2^x for x ≤ 0, to 1e-4 of itself.
HWY_INLINE Lanes rough_power_of_two(const Lanes& x) {
  const Lanes bounded = x.max(Lanes::all(-30));
  const Lanes whole = bounded + Lanes::all(kRounder);
  const Lanes of_rest =
      polynomial(bounded - (whole - Lanes::all(kRounder)), 0.05500768F, 0.24221117F, 0.69328308F, 1.0F);
  return with_bits(hn::Add(bits_of(of_rest), hn::ShiftLeft<23>(bits_of(whole))));
}

// Gives one vector's tokens a mean of zero and a variance of one.
class Standardised {
 public:
  HWY_INLINE Standardised(const float* columns, int64_t width, float epsilon) : columns_(columns) {
    const auto mean_of = [&](const auto& term) FLASHCAPS_INLINE_LAMBDA {
      Lanes sums[4]{Lanes::all(0), Lanes::all(0), Lanes::all(0), Lanes::all(0)};
      for (int64_t row = 0; row < width; row += 4) {
        FLASHCAPS_UNROLL
        for (int at = 0; at < 4; ++at) sums[at] = sums[at] + term(Lanes::load(columns + (row + at) * kColumns));
      }
      return ((sums[0] + sums[1]) + (sums[2] + sums[3])) / Lanes::all(static_cast<float>(width));
    };
    mean_ = mean_of([](const Lanes& x) FLASHCAPS_INLINE_LAMBDA { return x; });
    const Lanes variance = mean_of([&](const Lanes& x) FLASHCAPS_INLINE_LAMBDA { return (x - mean_) * (x - mean_); });
    scale_ = Lanes::all(1) / square_root(variance + Lanes::all(epsilon));
  }

  HWY_INLINE Lanes operator()(int64_t row) const { return (Lanes::load(columns_ + row * kColumns) - mean_) * scale_; }

 private:
  const float* columns_;
  Lanes mean_, scale_;
};

// One head of one image.
class Attention {
 public:
  explicit Attention(int64_t tokens)
      : tokens_(tokens),
        panels_(ceil_div(tokens, kColumns)),
        padded_(panels_ * kColumns),
        keys_(panels_ * head(nullptr).panel_size()),
        values_(kHeadDims / kColumns * over_keys(nullptr).panel_size()),
        queries_(kMostPanelsInTile * head(nullptr).panel_size()),
        weights_(kMostPanelsInTile * over_keys(nullptr).panel_size()),
        work_(kMostPanelsInTile * padded_ * kColumns) {}

  // `queries` are the head's rows of the first panel. Its keys and its values are `width` and twice that rows on.
  void operator()(const float* queries, int64_t width, float* attended) const {
    const int64_t step = 3 * width * kColumns;
    const float largest = largest_for(kHeadDims);
    for (int64_t panel = 0; panel < panels_; ++panel)
      round_panel(queries + panel * step + width * kColumns, largest, Side::kWeights, head(keys_.get()).from(panel));
    for (int64_t dim = 0; dim < kHeadDims; dim += kColumns) {
      for (int64_t panel = 0; panel < panels_; ++panel) {
        transpose(queries + panel * step + (2 * width + dim) * kColumns, kColumns, kColumns, kColumns,
                  work_.get() + panel * kColumns * kColumns, kColumns);
      }
      std::fill(work_.get() + tokens_ * kColumns, work_.get() + padded_ * kColumns, 0.0F);
      round_panel(work_.get(), std::floor(largest_for(padded_) / kFinerWeights), Side::kWeights,
                  over_keys(values_.get()).from(dim / kColumns));
    }
    const int64_t tiles = ceil_div(panels_, kMostPanelsInTile);
    for_tiles(panels_, tiles, 0, tiles, [&](int64_t first, int64_t panels) HWY_ATTR {
      for (int64_t at = 0; at < panels; ++at)
        round_panel(queries + (first + at) * step, largest, Side::kTokens, head(queries_.get()).from(at));
      multiply({head(keys_.get()), padded_, head(queries_.get()), work_.get(), padded_ * kColumns}, panels);
      for (int64_t at = 0; at < panels; ++at)
        softmax(work_.get() + at * padded_ * kColumns, over_keys(weights_.get()).from(at));
      multiply({over_keys(values_.get()), kHeadDims, over_keys(weights_.get()), attended + first * width * kColumns,
                width * kColumns},
               panels);
    });
  }

 private:
  // Many small weights add up, so they get more of the sum's bits than the values do.
  static constexpr float kFinerWeights = 2;

  static Rounded head(float* data) { return {data, kHeadDims, false}; }
  Rounded over_keys(float* data) const { return {data, padded_, false}; }

  // The division by the sum is left to the scale.
  void softmax(float* scores, const Rounded& to) const {
    std::fill(scores + tokens_ * kColumns, scores + padded_ * kColumns, -1e30F);
    const Lanes largest = Lanes::all(kFinerWeights * largest_for(padded_));
    const Lanes temperature = Lanes::all(std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(kHeadDims)));
    for (int64_t lane = 0, rows = to.word_rows(); lane < kColumns; lane += kVectorLanes) {
      const auto score = [&](int64_t key)
                             FLASHCAPS_INLINE_LAMBDA { return Lanes::load(scores + key * kColumns + lane); };
      Lanes peak = score(0);
      for (int64_t key = 0; key < 2 * rows; key += 4)
        peak = peak.max(score(key).max(score(key + 1)).max(score(key + 2).max(score(key + 3))));
      auto total = hn::Zero(Words());
      float* const words = to.words() + lane;
      for (int64_t row = 0; row < rows; ++row) {
        const Lanes word = word_of<2>([&](int part) FLASHCAPS_INLINE_LAMBDA {
          return Lanes::all(kRounder).plus_product(rough_power_of_two((score(2 * row + part) - peak) * temperature),
                                                   largest);
        });
        word.store(words + row * kColumns);
        total = plus_products<false>(total, bits_of(word), hn::Set(Words(), 0x00010001));
      }
      (Lanes::all(1) / Lanes{hn::ConvertTo(Floats(), total)}).store(to.scales() + lane);
    }
  }

  int64_t tokens_, panels_, padded_;
  Scratch keys_, values_, queries_, weights_, work_;
};

// Only attention joins the tokens. From one attention to the next, each tile of them goes its own way, within the
// caches.
class ImagePass {
 public:
  ImagePass(const TransformerCall& call, int64_t image)
      : call_(call),
        width_(call.blocks.front().widening.inputs),
        hidden_(call.blocks.front().widening.outputs),
        first_value_(image * call.tokens * width_),
        panels_(ceil_div(call.tokens, kColumns)),
        stream_(panels_ * width_ * kColumns),
        projected_(3 * panels_ * width_ * kColumns),
        attended_(panels_ * width_ * kColumns) {}

  void run(ParallelFor parallel_for) const {
    const int64_t tiles = std::min(panels_, round_up(ceil_div(panels_, kMostPanelsInTile), parallel_for.threads()));
    for (size_t done = 0;; ++done) {
      parallel_for(tiles, [&](int64_t begin, int64_t end) HWY_ATTR {
        const Scratch work(kMostPanelsInTile * hidden_ * kColumns);
        const Scratch rounded(kMostPanelsInTile * Rounded{nullptr, hidden_, false}.panel_size());
        for_tiles(panels_, tiles, begin, end, [&](int64_t first, int64_t panels) HWY_ATTR {
          advance({first, panels, work.get(), rounded.get()}, done);
        });
      });
      if (done == call_.blocks.size()) return;
      parallel_for(width_ / kHeadDims, [&](int64_t begin, int64_t end) HWY_ATTR {
        const Attention attend(call_.tokens);
        for (int64_t at = begin * kHeadDims * kColumns; at < end * kHeadDims * kColumns; at += kHeadDims * kColumns)
          attend(projected_.get() + at, width_, attended_.get() + at);
      });
    }
  }

 private:
  struct Tile {
    int64_t first, panels;
    float *work, *rounded;
  };

  // After `done` attentions: the rest of that block, and the start of the next.
  void advance(const Tile& tile, size_t done) const {
    const int64_t step = width_ * kColumns;
    float* const stream = stream_.get() + tile.first * step;
    const auto standardised = [&](int64_t panel, int64_t lane) FLASHCAPS_INLINE_LAMBDA {
      return Standardised(stream + panel * step + lane, width_, call_.epsilon);
    };
    const auto tokens_in = [&](int64_t panel) {
      return std::min(kColumns, call_.tokens - (tile.first + panel) * kColumns);
    };
    if (done == 0) {
      std::fill_n(stream + (tile.panels - 1) * step, step, 0.0F);
      for (int64_t panel = 0; panel < tile.panels; ++panel) {
        transpose(call_.input + first_value_ + (tile.first + panel) * step, width_, tokens_in(panel), width_,
                  stream + panel * step, kColumns);
      }
    } else {
      finish_block(call_.blocks[done - 1], tile, stream, standardised);
    }
    for (int64_t panel = 0; done > 0 && call_.outputs[done - 1] != nullptr && panel < tile.panels; ++panel) {
      for (int64_t lane = 0; lane < kColumns; lane += kVectorLanes) {
        const Standardised row = standardised(panel, lane);
        for (int64_t at = 0; at < width_; ++at) row(at).store(tile.work + at * kColumns + lane);
      }
      transpose(tile.work, kColumns, width_, tokens_in(panel),
                call_.outputs[done - 1] + first_value_ + (tile.first + panel) * step, width_);
    }
    if (done < call_.blocks.size())
      apply(call_.blocks[done].query_key_value, tile, standardised, projected_.get() + 3 * tile.first * step, false);
  }

  template <class Rows>
  HWY_INLINE void finish_block(const IntegerBlock& block, const Tile& tile, float* stream,
                               const Rows& standardised) const {
    const auto attended = [&](int64_t panel, int64_t lane) FLASHCAPS_INLINE_LAMBDA {
      return [columns = attended_.get() + (tile.first + panel) * width_ * kColumns + lane](int64_t row)
                 FLASHCAPS_INLINE_LAMBDA { return Lanes::load(columns + row * kColumns); };
    };
    const auto activated = [&](int64_t panel, int64_t lane) FLASHCAPS_INLINE_LAMBDA {
      return [columns = tile.work + panel * hidden_ * kColumns + lane](int64_t row)
                 FLASHCAPS_INLINE_LAMBDA { return rough_gelu(Lanes::load(columns + row * kColumns)); };
    };
    apply(block.attention_output, tile, attended, stream, true);
    apply(block.widening, tile, standardised, tile.work, false);
    apply(block.narrowing, tile, activated, stream, true);
  }

  // `rows_of`(panel, lane) gives a function from a row to the layer's input.
  template <class Rows>
  HWY_NOINLINE static void apply(const IntegerLayer& layer, const Tile& tile, const Rows& rows_of, float* result,
                                 bool add) {
    const Rounded tokens{tile.rounded, layer.inputs, layer.is_in_bytes};
    const float* const balance = layer.balance.data();
    for (int64_t panel = 0; panel < tile.panels; ++panel) {
      for (int64_t lane = 0; lane < kColumns; lane += kVectorLanes) {
        const auto row = rows_of(panel, lane);
        rotate_and_round([&](int64_t at) FLASHCAPS_INLINE_LAMBDA { return row(at) * Lanes::all(balance[at]); },
                         tile.work, lane, layer.largest, Side::kTokens, tokens.from(panel));
      }
    }
    multiply({weights_of(layer), layer.outputs, tokens, result, layer.outputs * kColumns, layer.bias.data(), add},
             tile.panels);
  }

  const TransformerCall& call_;
  int64_t width_, hidden_, first_value_, panels_;
  Scratch stream_, projected_, attended_;
};

}  // namespace

// An input with large weights is made larger and its weights smaller, so that neither side bears all the rounding (as
// in SmoothQuant, Xiao et al. 2023). The signs keep the rotation from gathering inputs that are all positive into one.
void round_weights(const float* weight, bool has_8_bits, IntegerLayer& layer, ParallelFor parallel_for) {
  const int64_t inputs = layer.inputs;
  layer.largest = has_8_bits ? INT8_MAX : largest_for(inputs);
  layer.is_in_bytes = has_8_bits && kHasVnni;
  layer.panels = Scratch(layer.outputs / kColumns * weights_of(layer).panel_size());
  float* const balance = layer.balance.data();
  for (int64_t output = 0; output < layer.outputs; ++output) {
    for (int64_t at = 0; at < inputs; at += kVectorLanes) {
      const Lanes values = Lanes::load(weight + output * inputs + at);
      Lanes::load(balance + at).plus_product(values, values).store(balance + at);
    }
  }
  const float least = 1e-6F * *std::ranges::max_element(layer.balance) + 1e-30F;
  std::vector<float> on_weights(inputs);
  for (int64_t at = 0; at < inputs; ++at) {
    const bool is_negated = std::popcount(static_cast<uint64_t>(at + 1) * 0x9E3779B97F4A7C15) % 2 == 1;
    balance[at] = std::sqrt(std::sqrt(balance[at] + least)) * (is_negated ? -1.0F : 1.0F);
    on_weights[at] = 1 / (kRotatedRows * balance[at]);
  }
  parallel_for(layer.outputs / kColumns, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Scratch work(inputs * kColumns);
    for (int64_t panel = begin; panel < end; ++panel) {
      transpose(weight + panel * kColumns * inputs, inputs, kColumns, inputs, work.get(), kColumns);
      for (int64_t lane = 0; lane < kColumns; lane += kVectorLanes) {
        const auto row = [&](int64_t at) FLASHCAPS_INLINE_LAMBDA {
          return Lanes::load(work.get() + at * kColumns + lane) * Lanes::all(on_weights[at]);
        };
        rotate_and_round(row, work.get(), lane, layer.largest, Side::kWeights, weights_of(layer).from(panel));
      }
    }
  });
}

void transform_image(const TransformerCall& call, int64_t image, ParallelFor parallel_for) {
  ImagePass(call, image).run(parallel_for);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(round_weights);
HWY_EXPORT(transform_image);

IntegerLayer::IntegerLayer(const float* weight, const float* bias, int64_t inputs, int64_t outputs, bool has_8_bits,
                           ParallelFor parallel_for)
    : inputs(inputs), outputs(outputs), bias(bias, bias + outputs), balance(inputs), panels(0) {
  HWY_DYNAMIC_DISPATCH(round_weights)(weight, has_8_bits, *this, parallel_for);
}

void run_transformer(const TransformerCall& call, ParallelFor parallel_for) {
  for_parts(call.images, nullptr, 0, parallel_for, [&](int64_t image, ParallelFor within, float* /*sum*/) {
    HWY_DYNAMIC_DISPATCH(transform_image)(call, image, within);
  });
}

}  // namespace flashcaps::kernels
#endif
