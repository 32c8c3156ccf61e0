#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "api/inputs.h"
#include "base/progress.h"
#include "data/plot.h"
#include "devices/compute.h"
#include "eval/evidence.h"
#include "io/output.h"
#include "report/pictures.h"
#include "search/grid.h"
#include "tasks/losses.h"

namespace flashcaps::api {
namespace {

Explanation explanation_of(std::string path, std::string label, const at::Tensor& score, const at::Tensor& map) {
  const auto peak = map.argmax().item<int64_t>();
  const auto middle = [](int64_t cell, int64_t cells) {
    return (static_cast<double>(cell) + 0.5) / static_cast<double>(cells);
  };
  Explanation explanation{std::move(path),
                          std::move(label),
                          score.item<float>(),
                          {middle(peak % map.size(1), map.size(1)), middle(peak / map.size(1), map.size(0))}};
  for (const at::Tensor& row : map.clamp_max(1).contiguous().unbind())
    explanation.map.emplace_back(row.const_data_ptr<float>(), row.const_data_ptr<float>() + row.numel());
  return explanation;
}

// The one that is `asked` for, unless that is -1; or each class that an image has, or all of a measured task's.
// -> [B,maps], nonzero where one is wanted
at::Tensor maps_to_show(const store::Classifier& classifier, const store::Verdict& verdict, int64_t asked) {
  const at::Tensor& scores = verdict.output.scores;
  if (asked >= 0) return tasks::indicators(scores.new_full({scores.size(0)}, asked, at::kLong), scores.size(1));
  if (classifier.task->kind.is_measured) return at::ones_like(scores);
  const at::Tensor found = tasks::indicators(verdict.predicted, scores.size(1));
  // An image without any of several labels shows its best.
  return at::where(found.any(1, true), found,
                   tasks::indicators(classifier.task->leading(scores, verdict.predicted), scores.size(1)));
}

}  // namespace

std::vector<Explanation> explain(const ExplainRequest& request) {
  constexpr size_t kMostImages = 250;
  const io::Output file(io::with_extension(request.out, "--out", ".png"),
                        {"a picture that flashcaps drew", search::is_grid_file});
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = store::Classifier::load_with_folds(request.model, device);
  classifier.task->require(tasks::Need::kAnswers, "explain");
  const std::vector<std::string>& classes = classifier.classes();
  const tasks::MeasuredTask* measured = classifier.task->measured();
  const std::vector<std::string> map_names = measured != nullptr ? measured->map_names() : classes;
  if (map_names.empty()) throw UsageError("a mask is its own map; write it with predict --masks FOLDER");
  const int64_t asked = request.label ? std::ranges::find(map_names, *request.label) - map_names.begin() : -1;
  if (asked == std::ssize(map_names)) throw unknown_name("class", request.label.value_or(""), map_names);

  const at::NoGradGuard no_grad;
  std::vector<Explanation> explanations;
  std::vector<at::Tensor> rows;
  const auto add = [&](const std::vector<std::string>& names, const at::Tensor& images) {
    const at::Tensor features = classifier.features(images.to(device), nn::Mode::kInspect);
    const store::Verdict verdict = classifier.judge(features);
    const at::Tensor& scores = verdict.output.scores;
    const at::Tensor pairs = maps_to_show(classifier, verdict, asked).nonzero();
    const at::Tensor maps =
        measured != nullptr
            ? verdict.output.maps.index({pairs.select(1, 0), pairs.select(1, 1)}).relu().cpu()
            : eval::evidence_maps(classifier, features.index_select(0, pairs.select(1, 0)), pairs.select(1, 1));
    if (explanations.size() + pairs.size(0) > kMostImages)
      throw UsageError("a picture holds at most {} images; give fewer", kMostImages);
    for (int64_t at = 0; at < pairs.size(0); ++at) {
      const auto row = pairs[at][0].item<int64_t>();
      const auto label = pairs[at][1].item<int64_t>();
      explanations.push_back(explanation_of(names[row], map_names[label], scores[row][label], maps[at]));
      const at::Tensor drawn = report::overlaid(images[row], maps[at].clamp_max(1));
      const at::Tensor shown = data::as_shown(images[row]);
      rows.push_back(at::stack({shown.size(0) == 3 ? shown : shown.mean(0, true).expand_as(drawn), drawn}));
    }
  };
  Inputs({request.paths.begin(), request.paths.end()}, classifier, request.reading)
      .for_each_batch(request.compute.batch_size, [&](const InputBatch& batch) { add(batch.names, batch.images); });
  at::Tensor grid = search::draw_grid(at::stack(rows));
  if (measured != nullptr || eval::maps_share_a_scale(classifier)) {
    grid = at::cat({grid, (UINT8_MAX * report::legend(grid.size(1))).round().to(at::kByte).permute({1, 2, 0})});
    note(measured != nullptr ? "the bar below the maps runs from 0 to 1, on one scale for all images"
                             : fmt::format("the bar below the maps runs from 0 to 1: {}", eval::kMeaningOfMaps));
  }
  file.write({search::encode_grid(grid)});
  return explanations;
}

}  // namespace flashcaps::api
