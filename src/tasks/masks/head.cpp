#include "tasks/masks/head.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "ops/support.h"

namespace flashcaps::tasks {
namespace {

using ops::Activation;

constexpr int64_t kCellPixels = 4;
constexpr int64_t kCells = kPatchPixels / kCellPixels;  // A side of a patch.
constexpr int64_t kHidden = 192, kFine = 32, kMiddle = 48, kPose = 16;
constexpr int64_t kWindowPatches = 6, kWindowsOfAnImage = 2;

// [B,H,W,side × side × C] -> [B,C,side × H,side × W], and back
at::Tensor spread_out(const at::Tensor& packed, int64_t side) {
  return packed.unflatten(3, {side, side, -1}).transpose(2, 3).flatten(3, 4).flatten(1, 2).permute({0, 3, 1, 2});
}
at::Tensor packed_up(const at::Tensor& map, int64_t side) {
  return map.permute({0, 2, 3, 1}).unflatten(2, {-1, side}).unflatten(1, {-1, side}).transpose(2, 3).flatten(3);
}

at::Tensor enlarged(const at::Tensor& map, double factor) {
  return at::upsample_bilinear2d(map, std::nullopt, false, at::ArrayRef<double>{factor, factor});
}

nn::ConvOptions spatial_conv(int64_t inputs, int64_t outputs, int64_t stride = 1, int64_t kernel = 3) {
  nn::ConvOptions options = nn::hidden_conv(inputs, outputs, kernel, Activation::kRelu, true);
  options.stride = stride;
  options.padding = 1;
  return options;
}

nn::ConvOptions pointwise(int64_t inputs, int64_t outputs, double gain = 1) {
  return {.inputs = inputs, .outputs = outputs, .kernel = 1, .gain = gain, .lr_scale = 3};
}

// `window` is the image, its first row and column of patches, its height and width in patches, and how it is mirrored.
// map [B,...,H,W], with so many values a side of a patch
at::Tensor cut_window(const at::Tensor& map, const int64_t* window, int64_t scale) {
  at::Tensor part =
      map[window[0]].narrow(-2, scale * window[1], scale * window[3]).narrow(-1, scale * window[2], scale * window[4]);
  if ((window[5] & 1) != 0) part = part.flip(-1);
  return (window[5] & 2) != 0 ? part.flip(-2) : part;
}

at::Tensor cut_windows(const at::Tensor& map, const at::Tensor& windows, int64_t scale) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& window : windows.unbind())
    parts.push_back(cut_window(map, window.const_data_ptr<int64_t>(), scale));
  const at::Tensor all = at::stack(parts);
  return all.dim() == 4 ? all.contiguous(at::MemoryFormat::ChannelsLast) : all;
}

// Of logarithms [B,classes,H,W], over the labelled pixels.
at::Tensor pixel_entropy(const at::Tensor& logs, const at::Tensor& targets) {
  return at::nll_loss2d(logs, targets, {}, at::Reduction::Sum, -1) / (targets >= 0).sum().clamp_min(1);
}

// Over the classes that the batch has. It makes a thin or rare one count as much as the background.
at::Tensor dice_loss(const at::Tensor& probabilities, const at::Tensor& targets) {
  const int64_t classes = probabilities.size(1);
  const at::Tensor is_labelled = targets >= 0;
  const at::Tensor labels = targets.clamp_min(0);
  const auto by_class = [&](const at::Tensor& values) {
    return probabilities.new_zeros({classes}).scatter_add(0, labels.flatten(), (values * is_labelled).flatten());
  };
  const at::Tensor overlap = by_class(probabilities.gather(1, labels.unsqueeze(1)).squeeze(1));
  const at::Tensor truth = by_class(probabilities.new_ones({}));
  const at::Tensor predicted = (probabilities * is_labelled.unsqueeze(1)).sum({0, 2, 3});
  return ((1 - (2 * overlap + 1) / (truth + predicted + 1)) * (truth > 0)).sum() / (truth > 0).sum().clamp_min(1);
}

}  // namespace

PatchesWithPixels::PatchesWithPixels(std::unique_ptr<Backbone> inner, int64_t image_channels)
    : PatchBackbone(std::move(inner)) {
  shape.channels += image_channels * kPatchPixels * kPatchPixels;
}

at::Tensor PatchesWithPixels::operator()(const at::Tensor& images, nn::Mode /*mode*/) const {
  return at::cat({packed_up(images, kPatchPixels), patches_of(at::avg_pool2d(images, {2, 2}, {2, 2}))}, 3)
      .permute({0, 3, 1, 2});
}

MasksHead::MasksHead(const models::Blueprint& blueprint)
    : Head(blueprint),
      classes_(blueprint.outputs()),
      pixel_values_(blueprint.input.channels * kPatchPixels * kPatchPixels),
      is_routed_(blueprint.options.routed),
      hidden_(blueprint.parameters, "masks.hidden", blueprint.backbone.shape.channels - pixel_values_, kHidden,
              {.lr_scale = 0.3}),
      patch_logits_(blueprint.parameters, "masks.patch_logits", kHidden, classes_),
      cell_logits_(blueprint.parameters, "masks.cell_logits", kHidden, kCells * kCells * classes_, {.gain = 0.1}),
      context_(blueprint.parameters, "masks.context", kHidden, kMiddle),
      stem_(blueprint.parameters, "masks.stem", spatial_conv(blueprint.input.channels, kFine, 2, 4)),
      fine_(blueprint.parameters, "masks.fine", spatial_conv(kFine, kFine)),
      down_(blueprint.parameters, "masks.down", spatial_conv(kFine, kMiddle, 2)),
      guess_(blueprint.parameters, "masks.guess", pointwise(classes_, kMiddle)),
      first_middle_(blueprint.parameters, "masks.middle.0", spatial_conv(kMiddle, kMiddle)),
      second_middle_(blueprint.parameters, "masks.middle.1", spatial_conv(kMiddle, kMiddle)),
      middle_logits_(blueprint.parameters, "masks.middle_logits", pointwise(kMiddle, classes_, 0.1)),
      poses_(blueprint.parameters, "masks.poses", pointwise(kMiddle, kPose)),
      up_(blueprint.parameters, "masks.up", pointwise(kMiddle, 4 * kFine, 0.5)),
      last_(blueprint.parameters, "masks.last", spatial_conv(kFine, kFine)),
      detail_(blueprint.parameters, "masks.detail", pointwise(kFine, 4 * classes_, 0.1)),
      agreement_gain_(blueprint.parameters.declare(
          {.name = "masks.routing.gain", .shape = {1}, .lr_scale = 10, .initial_mean = 2})) {
  score_kind = task.kind.score_kind;
  learns_from_half = true;
  has_unchanging_step = false;
  floats_per_image =
      static_cast<double>(blueprint.input.size.height * blueprint.input.size.width * (3 * kFine + 4 * classes_));
}

MasksHead::Coarse MasksHead::read_patches(const at::Tensor& features, const at::Tensor& kept) const {
  const at::Tensor places = features.permute({0, 2, 3, 1});
  const at::Tensor patches = places.slice(3, pixel_values_);
  const at::Tensor hidden = hidden_(kept.defined() ? patches * kept : patches, Activation::kGelu);
  return {spread_out(places.slice(3, 0, pixel_values_), kPatchPixels),
          nn::widened(spread_out(cell_logits_(hidden), kCells)) +
              enlarged(nn::widened(patch_logits_(hidden)).permute({0, 3, 1, 2}), kCells),
          context_(hidden).permute({0, 3, 1, 2})};
}

// One round of routing: a class's capsule is the mean of its cells' poses, and a cell's logit rises as it agrees.
at::Tensor MasksHead::route(const at::Tensor& logits, const at::Tensor& cells, nn::Mode mode) const {
  constexpr double kLeastMass = 16;  // A class with fewer cells has a short capsule.
  const at::Tensor poses = nn::unit_vectors(nn::widened(poses_(cells, mode)).flatten(2).transpose(1, 2));
  const ops::NoAutocast in_fp32;
  const at::Tensor couplings = logits.flatten(2).contiguous().softmax(1);
  const at::Tensor capsules = couplings.bmm(poses) / (couplings.sum(2, true) + kLeastMass);
  return logits + (agreement_gain_.value * capsules).bmm(poses.transpose(1, 2)).view_as(logits);
}

at::Tensor MasksHead::refine(const Coarse& coarse, nn::Mode mode) const {
  const at::Tensor fine = fine_(stem_(coarse.pixels, mode), mode);
  const at::Tensor guessed = coarse.logits.contiguous().softmax(1).contiguous(at::MemoryFormat::ChannelsLast);
  const at::Tensor joined = guess_(guessed, mode, down_(fine, mode)) + enlarged(coarse.context, kCells);
  const at::Tensor cells = second_middle_(first_middle_(joined, mode), mode, joined);
  at::Tensor logits = coarse.logits + middle_logits_(cells, mode);
  if (is_routed_) logits = route(logits, cells, mode);
  const at::Tensor edges = last_(fine + spread_out(up_(cells, mode).permute({0, 2, 3, 1}), 2), mode);
  return enlarged(logits.contiguous(at::MemoryFormat::ChannelsLast), kCellPixels)
      .add_(spread_out(detail_(edges, mode).permute({0, 2, 3, 1}), 2));
}

models::Output MasksHead::operator()(const at::Tensor& features, nn::Mode mode) const {
  const Coarse coarse = read_patches(features);
  const at::Tensor logits = refine(coarse, mode);
  return {.scores = logits, .capsules = features.slice(1, pixel_values_).mean({2, 3}).unsqueeze(1), .logits = logits};
}

models::Output MasksHead::in_training(const at::Tensor& features, std::span<const Random> draws) const {
  constexpr double kDropped = 0.3, kJitter = 0.25;
  const int64_t height = std::min(kWindowPatches, features.size(2)), width = std::min(kWindowPatches, features.size(3));
  std::vector<at::Tensor> kept, windows, jitters;
  for (int64_t image = 0; const Random& draw : draws) {
    const at::Generator generator = at::detail::createCPUGenerator(draw.bits());
    kept.push_back((at::rand({1, 1, features.size(1) - pixel_values_}, generator, at::kFloat) > kDropped) /
                   (1 - kDropped));
    for (int64_t window = 0; window < kWindowsOfAnImage; ++window) {
      // Drawn from beyond the borders too, since their patches would otherwise be in few windows.
      const auto start = [&](const char* axis, int64_t side, int64_t length) {
        return std::clamp<int64_t>(draw[window][axis].below(side - length + 5) - 2, 0, side - length);
      };
      windows.push_back(
          at::tensor({image, start("row", features.size(2), height), start("column", features.size(3), width), height,
                      width, draw[window]["mirror"].below(4)}));
      jitters.push_back(kJitter * (2 * at::rand({2, 1, 1}, generator, at::kFloat) - 1));
    }
    ++image;
  }
  const at::Tensor places = at::stack(windows), jitter = ops::upload(at::stack(jitters), features.device());
  const Coarse whole = read_patches(features, ops::upload(at::stack(kept), features.device()));
  const Coarse coarse{
      cut_windows(whole.pixels, places, kPatchPixels).mul_(1 + jitter.narrow(1, 0, 1)).add_(jitter.narrow(1, 1, 1)),
      cut_windows(whole.logits, places, kCells), cut_windows(whole.context, places, 1)};
  const at::Tensor logits = refine(coarse, nn::Mode::kTrain);
  return {.scores = logits, .logits = logits, .for_losses = {{"windows", places}, {"coarse", whole.logits}}};
}

std::vector<models::LossTerm> MasksHead::losses(const models::Output& output, const at::Tensor& targets,
                                                double /*progress*/) const {
  const ops::NoAutocast in_fp32;
  const bool is_cut = output.for_losses.contains("windows");
  const at::Tensor own =
      (is_cut ? cut_windows(targets, output.for_losses.at("windows"), kPatchPixels) : targets).to(at::kLong);
  const at::Tensor logs = output.logits.contiguous().log_softmax(1);
  std::vector<models::LossTerm> terms{{"cross_entropy", pixel_entropy(logs, own)},
                                      {"dice", dice_loss(logs.exp(), own)}};
  if (!is_cut) return terms;
  const at::Tensor of_cells =
      targets.slice(1, kCellPixels / 2, {}, kCellPixels).slice(2, kCellPixels / 2, {}, kCellPixels).to(at::kLong);
  const at::Tensor coarse = output.for_losses.at("coarse").contiguous().log_softmax(1);
  terms.push_back({"patches", pixel_entropy(coarse, of_cells) + dice_loss(coarse.exp(), of_cells)});
  return terms;
}

}  // namespace flashcaps::tasks
