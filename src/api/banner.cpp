#include "api/banner.h"

#include <fmt/ranges.h>

#include "base/machine.h"
#include "data/groups.h"
#include "devices/compute.h"

namespace flashcaps::api {
namespace {

// "cat (120), dog (98)"
std::string list_classes(const data::Dataset& dataset, const data::Subset& images) {
  constexpr size_t kMostShown = 20;
  const std::vector<int64_t> counts = data::class_counts(dataset, images);
  std::vector<std::string> shown;
  for (size_t label = 0; label < std::min(counts.size(), kMostShown); ++label)
    shown.push_back(fmt::format("{} ({})", dataset.classes[label], counts[label]));
  return fmt::format("{}{}", fmt::join(shown, ", "),
                     counts.size() > kMostShown ? " and more; flashcaps inspect lists them all" : "");
}

std::string describe_input(const data::Dataset& dataset, const train::Plan& plan) {
  const data::Preprocessing& input = plan.classifier.preprocessing;
  const bool kept = std::ranges::all_of(plan.partition.train.split->samples, [&](const data::Sample& sample) {
    return sample.facts().height == input.height && sample.facts().width == input.width;
  });
  if (!dataset.signals) {
    return fmt::format(
        "{}x{}x{} ({}){}", input.height, input.width, input.channels,
        kept ? "their own size" : "resized by " + input.resize,
        input.range.empty() ? "" : fmt::format(", values from {:g} to {:g}", input.range[0], input.range[1]));
  }
  const bool is_cut = std::ranges::any_of(plan.partition.train.split->samples, [&](const data::Sample& sample) {
    return data::continues_a_recording(dataset.name_of(sample));
  });
  return fmt::format("{} values of {} channel{}{}{}{}", input.width, input.channels, input.channels == 1 ? "" : "s",
                     dataset.signals->rate > 0 ? fmt::format(", at {} a second", dataset.signals->rate) : "",
                     is_cut ? "; longer recordings are cut into windows, which count as signals" : "",
                     kept ? "" : "; shorter signals are filled out with zeros");
}

}  // namespace

void print_banner(const data::Dataset& dataset, const train::Plan& plan, const config::Options& options,
                  const std::string& why_weights, at::Device device, const io::Path& folder) {
  note(fmt::format("data   {}: {} training and {} validation {}, {}{}{}", dataset.reading.kind(),
                   plan.partition.train.size(), plan.partition.val.size(), dataset.signals ? "signals" : "images",
                   plan.classifier.task->kind.is_measured ? "for " + plan.classifier.task->kind.name
                                                          : fmt::format("{} classes", plan.classifier.classes().size()),
                   plan.classifier.task->kind.classes_compete ? "" : ", of which an image may have several",
                   dataset.groups.empty() ? "" : fmt::format(", {} groups", dataset.groups.size())));
  note(fmt::format("       {}\n       For example, {}.", describe(dataset.reading),
                   fmt::join(dataset.examples(), "; ")));
  if (!plan.classifier.classes().empty()) note("       " + list_classes(dataset, plan.partition.train));
  if (const data::LayoutHints& reading = plan.classifier.reading; reading.task == "masks") {
    if (data::mask_value(reading.ignore_value))
      note(fmt::format("       pixels of the value {} are unlabelled", reading.ignore_value));
    if (reading.tile > 0)
      note(fmt::format("       the images are cut into tiles of about {} pixels, which count as images", reading.tile));
  }
  if (!dataset.groups_inferred_from.empty())
    note(fmt::format("       groups such as {:?} are taken from {}; {}", dataset.groups.front(),
                     dataset.groups_inferred_from, data::kUngroupAdvice));
  if (const int64_t labelled = plan.training.labelled.size(); labelled < plan.training.size())
    note(fmt::format("       learning from {} images with labels and {} without", labelled,
                     plan.training.size() - labelled));
  note("input  " + describe_input(dataset, plan));
  note(fmt::format("model  {}, {:.2f} million parameters", options.model,
                   plan.classifier.model->parameters.count() / 1e6));
  const bool takes_integers = device.is_cpu() && options.backbone_precision != config::BackbonePrecision::kFp32;
  note(fmt::format("device {}, {}", devices::describe_device(device),
                   takes_integers ? config::name_of(options.backbone_precision) : config::name_of(options.precision)));
  if (!plan.ranks.alone()) {
    double bytes = 0;
    for (const nn::Parameter& parameter : plan.classifier.model->parameters.all())
      bytes += parameter.lr_scale > 0 ? sizeof(float) * parameter.count() : 0;
    note(fmt::format("ranks  {}, each with up to {} images and {} of gradients a step", plan.ranks.size(),
                     plan.rank_batch_size(), format_bytes(bytes)));
  }
  if (const auto& layers = plan.classifier.transferred; layers && options.weights)
    note(fmt::format("start  {}{}{}\n{}", *options.weights, why_weights.empty() ? "" : ", ", why_weights,
                     train::describe_transfer(*layers, !plan.transfer.frozen.empty())));
  if (!options.weights && !why_weights.empty()) note("start  from scratch; " + why_weights);
  if (plan.is_cross_validated())
    note(fmt::format("       the head learns from every training image, and is cross-validated in {} folds",
                     plan.cross_folds.value().count));
  if (options.freeze && options.unfreeze > 0)
    note(fmt::format("       the last {} blocks learn after {} steps of the head alone", options.unfreeze,
                     options.head_steps));
  note(fmt::format("run    {}", folder.string()));
}

}  // namespace flashcaps::api
