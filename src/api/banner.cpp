#include "api/banner.h"

#include "base/machine.h"
#include "data/groups.h"

namespace flashcaps::api {

void print_banner(const data::Dataset& dataset, const train::Plan& plan, const Settings& settings,
                  const io::Path& folder) {
  const data::Preprocessing& input = plan.classifier.preprocessing;
  const bool kept = std::ranges::all_of(plan.division.train.split->samples, [&](const data::Sample& sample) {
    return sample.facts().height == input.height && sample.facts().width == input.width;
  });
  note(fmt::format("data   {}: {} training and {} validation images, {} classes{}", dataset.layout,
                   plan.division.train.size(), plan.division.val.size(), plan.classifier.classes.size(),
                   dataset.groups.empty() ? "" : fmt::format(", {} groups", dataset.groups.size())));
  if (!dataset.groups_inferred_from.empty())
    note(fmt::format("       groups such as {:?} are taken from {}; {}", dataset.groups.front(),
                     dataset.groups_inferred_from, data::kUngroupAdvice));
  if (const int64_t labelled = plan.training.labelled.size(); labelled < plan.training.size())
    note(fmt::format("       learning from {} images with labels and {} without", labelled,
                     plan.training.size() - labelled));
  note(fmt::format(
      "input  {}x{}x{} ({}){}", input.height, input.width, input.channels,
      kept ? "their own size" : "resized by " + input.resize,
      input.range.empty() ? "" : fmt::format(", values from {:g} to {:g}", input.range[0], input.range[1])));
  note(fmt::format("model  {}, {:.2f} million parameters, {}, {} threads", settings.text("model"),
                   plan.classifier.model->parameters.count() / 1e6, settings.text("precision"),
                   settings.integer("threads")));
  if (!plan.team.alone()) {
    double bytes = 0;
    for (const nn::Parameter& parameter : plan.classifier.model->parameters.all())
      bytes += parameter.rate > 0 ? sizeof(float) * parameter.count() : 0;
    note(fmt::format("ranks  {}, each with up to {} images and {} of gradients a step", plan.team.size(),
                     plan.rank_batch_size(), format_bytes(bytes)));
  }
  if (const auto& layers = plan.classifier.transferred; layers && settings.has("weights"))
    note(fmt::format("start  {}\n{}", settings.text("weights"),
                     train::describe_transfer(*layers, !plan.transfer.frozen.empty())));
  note(fmt::format("run    {}", folder.string()));
}

}  // namespace flashcaps::api
