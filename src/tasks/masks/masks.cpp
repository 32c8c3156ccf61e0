// Each pixel of an image has a class.
#include <ATen/ATen.h>

#include "tasks/masks/head.h"
#include "tasks/measured.h"

namespace flashcaps::tasks {
namespace {

// Each pixel's class in an image of another size: the best of the logits [classes,H,W], interpolated. -> int16
at::Tensor classes_at(const at::Tensor& logits, const ImageSize& size) {
  const at::Tensor dense = logits.permute({1, 2, 0}).contiguous();
  const int64_t height = dense.size(0), width = dense.size(1), classes = dense.size(2);
  const float* values = dense.const_data_ptr<float>();
  std::vector<int16_t> best(height * width);
  for (int64_t at = 0; at < height * width; ++at)
    best[at] = static_cast<int16_t>(std::max_element(values + at * classes, values + (at + 1) * classes) - values -
                                    at * classes);

  struct Between {
    int64_t first, second;
    float weight;  // Of the second.
  };
  const auto places = [](int64_t from, int64_t to) {
    std::vector<Between> all(to);
    for (int64_t at = 0; at < to; ++at) {
      const double place =
          std::max(0.0, (static_cast<double>(at) + 0.5) * static_cast<double>(from) / static_cast<double>(to) - 0.5);
      const auto first = static_cast<int64_t>(place);
      all[at] = {first, std::min(first + 1, from - 1), static_cast<float>(place - static_cast<double>(first))};
    }
    return all;
  };
  at::Tensor found = at::empty({size.height, size.width}, at::kShort);
  auto* to = found.data_ptr<int16_t>();
  const std::vector<Between> columns = places(width, size.width);
  for (const auto& [top, bottom, down] : places(height, size.height)) {
    for (const auto& [left, right, across] : columns) {
      const int64_t a = top * width + left, b = top * width + right, c = bottom * width + left,
                    d = bottom * width + right;
      int16_t& chosen = *to++ = best[a];
      // Only at an edge is there anything to interpolate.
      if (best[a] == best[b] && best[a] == best[c] && best[a] == best[d]) continue;
      float most = -INFINITY;
      for (int64_t label = 0; label < classes; ++label) {
        const auto at = [&](int64_t pixel) { return values[pixel * classes + label]; };
        const float logit = (1 - down) * (at(a) + across * (at(b) - at(a))) + down * (at(c) + across * (at(d) - at(c)));
        if (logit > most) std::tie(most, chosen) = std::pair(logit, static_cast<int16_t>(label));
      }
    }
  }
  return found;
}

// The images' usual size, in whole patches, and shrunk if they are large.
std::optional<ImageSize> size_for_masks(const data::Dataset& dataset) {
  constexpr double kMostPixels = 588 * 588, kLeastPixels = 224 * 224;
  std::array<std::vector<double>, 2> sides;
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples) {
      sides[0].push_back(sample.facts().height);
      sides[1].push_back(sample.facts().width);
    }
  }
  for (std::vector<double>& side : sides) std::ranges::sort(side);
  const double height = sides[0][sides[0].size() / 2], width = sides[1][sides[1].size() / 2];
  const double scale = std::sqrt(std::clamp(height * width, kLeastPixels, kMostPixels) / (height * width));
  const auto in_patches = [&](double side) {
    return kPatchPixels * std::max<int64_t>(1, std::llround(scale * side / kPatchPixels));
  };
  return ImageSize{in_patches(height), in_patches(width)};
}

// A tally is each class's pixels that are rightly predicted, that have it, and that are taken for it.
struct Masks final : MeasuredTask {
  using MeasuredTask::MeasuredTask;

  int64_t class_count() const { return std::ssize(classes); }
  void require_learnable(std::span<const int64_t> counts) const override {
    if (std::ssize(counts) - std::ranges::count(counts, 0) < 2)
      throw Error("the training masks have fewer than two values, so there is nothing to tell apart");
    Task::require_learnable(counts);
  }

  std::unique_ptr<models::Backbone> make_backbone(const BackboneFor& usual,
                                                  const models::DataShape& input) const override {
    if (input.size.height % kPatchPixels != 0 || input.size.width % kPatchPixels != 0)
      throw UsageError("masks need an image_size whose sides {} divides, such as 448", kPatchPixels);
    return std::make_unique<PatchesWithPixels>(usual({input.channels, {input.size.height / 2, input.size.width / 2}}),
                                               input.channels);
  }
  std::unique_ptr<models::Head> make_head(const models::Blueprint& blueprint) const override {
    return std::make_unique<MasksHead>(blueprint);
  }
  int64_t usual_steps(int64_t of_classes) const override { return std::max<int64_t>(of_classes, 1000); }
  at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double /*smoothing*/) const override {
    return at::cross_entropy_loss(logits, targets.to(at::kLong), {}, at::Reduction::Mean, -1);
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Readings& batch) const override {
    return {{"logits", batch.logits}, {"mask", batch.logits.argmax(1)}};
  }
  Prediction answer(const Readings& tiles, const ImageSize& size, int64_t tile) const override {
    const at::Tensor labels = at::empty({size.height, size.width}, at::kShort);
    for (int64_t at = 0; const data::Tile& piece : data::tiles_of(size, tile)) {
      const at::Tensor own = classes_at(tiles.logits[at++], {piece.rows.length, piece.columns.length});
      data::Tile{piece.core_rows, piece.core_columns}.of(labels).copy_(piece.core().of(own));
    }
    const bool has_colours = classes.front().starts_with('#');
    std::vector<std::array<uint8_t, 3>> bytes;
    io::Raster mask{size.height, size.width, has_colours ? 3 : 1};
    for (const std::string& name : classes) {
      const auto value =
          static_cast<uint32_t>(std::stoul(name.substr(has_colours ? 1 : 0), nullptr, has_colours ? 16 : 10));
      if (!has_colours && value > UINT8_MAX) mask.white = UINT16_MAX;
      const auto byte = [&](int place) { return static_cast<uint8_t>(value >> 8 * place); };
      bytes.push_back(has_colours ? std::array{byte(2), byte(1), byte(0)} : std::array{byte(0), byte(1), byte(2)});
    }
    mask.allocate("the mask");
    std::vector<int64_t> counts(classes.size());
    const int64_t each = mask.channels * mask.value_bytes();
    for (uint8_t* to = mask.values.data();
         const int16_t label : std::span(labels.const_data_ptr<int16_t>(), labels.numel())) {
      for (int64_t at = 0; at < each; ++at) *to++ = bytes[label][at];
      ++counts[label];
    }
    Prediction prediction{.mask = std::move(mask)};
    for (size_t label = 0; label < classes.size(); ++label)
      prediction.shares.emplace_back(classes[label],
                                     static_cast<double>(counts[label]) / static_cast<double>(labels.numel()));
    return prediction;
  }
  std::vector<std::string> map_names() const override { return {}; }

  at::Tensor tally(const Readings& image, const data::Targets& targets, const data::Sample& sample) const override {
    const data::Mask& mask = targets.masks[sample.list];
    const at::Tensor predicted = classes_at(image.logits, mask.size);
    std::vector<double> counts(3 * class_count());
    const int16_t* label = predicted.const_data_ptr<int16_t>();
    for (const auto [length, truth] : mask.runs) {
      for (const int16_t own : std::span(label, truth < 0 ? 0 : length)) {
        counts[own] += own == truth ? 1 : 0;
        ++counts[class_count() + truth];
        ++counts[2 * class_count() + own];
      }
      label += length;
    }
    return at::tensor(counts);
  }
  // A class that is neither there nor predicted has no score, and is not in the means.
  std::vector<Estimates> estimate(const at::Tensor& tallies, const at::Tensor& counts) const override {
    const std::vector<at::Tensor> sums = counts.mm(tallies).split(class_count(), 1);
    const at::Tensor iou = sums[0] / (sums[1] + sums[2] - sums[0]), dice = 2 * sums[0] / (sums[1] + sums[2]);
    std::vector<Estimates> all{{"mean_iou", "", iou.nanmean(1)},
                               {"mean_dice", "", dice.nanmean(1)},
                               {"pixel_accuracy", "", sums[0].sum(1) / sums[1].sum(1)}};
    for (int64_t label = 0; label < class_count(); ++label) {
      all.push_back({"iou", classes[label], iou.select(1, label)});
      all.push_back({"dice", classes[label], dice.select(1, label)});
    }
    return all;
  }

  at::Tensor badness(const at::Tensor& tallies) const override {
    const std::vector<at::Tensor> sums = tallies.split(class_count(), 1);
    return -(sums[0] / (sums[1] + sums[2] - sums[0])).nanmean(1).nan_to_num(1);
  }
  std::array<const char*, 3> gallery_texts() const override {
    return {"Best masks", "Worst masks",
            "Each image is followed by its true mask and by the predicted one. Unlabelled pixels are white."};
  }
  std::vector<at::Tensor> pictures(const at::Tensor& pixels, const Readings& image, const data::Targets& targets,
                                   const data::Sample& sample) const override {
    const ImageSize size{pixels.size(1), pixels.size(2)};
    // Hues a golden angle apart, after white for no class and black for the first.
    const at::Tensor hues =
        (0.618 * at::arange(-2, class_count() - 1, at::kFloat)).unsqueeze(1) + at::tensor({0.F, 2.F / 3, 1.F / 3});
    const at::Tensor colours = ((6 * hues.remainder(1) - 3).abs() - 1).clamp(0, 1);
    colours[0].fill_(1);
    colours[1].fill_(0);
    const auto over_image = [&](const at::Tensor& labels) {
      return at::lerp(colours.index({labels.to(at::kLong) + 1}).permute({2, 0, 1}), pixels.mean(0).clamp(0, 1), 0.45);
    };
    return {over_image(targets.masks[sample.list].pixels(size)), over_image(classes_at(image.logits, size))};
  }
};

}  // namespace

const TaskKind& masks_task() {
  using enum config::Key;
  static const TaskKind kind{.name = "masks",
                             .suits = [](const data::Dataset& dataset) { return dataset.task_name() == "masks"; },
                             .make = construct<Masks>,
                             .score_kind = "logit",
                             .defaults = {{cross_fit, false},
                                          {augment, "none"},
                                          {views, nullptr},
                                          {resize, "stretch"},
                                          {depths, 3},
                                          {batch_size, 4},
                                          {lr, 0.002}},
                             .is_measured = true,
                             .input_size = size_for_masks};
  return kind;
}

}  // namespace flashcaps::tasks
