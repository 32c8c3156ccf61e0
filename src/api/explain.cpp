#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "api/inputs.h"
#include "devices/compute.h"
#include "eval/evidence.h"
#include "io/output.h"
#include "report/pictures.h"
#include "search/grid.h"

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
  for (const at::Tensor& row : map.contiguous().unbind())
    explanation.map.emplace_back(row.const_data_ptr<float>(), row.const_data_ptr<float>() + row.numel());
  return explanation;
}

}  // namespace

std::vector<Explanation> explain(const ExplainRequest& request) {
  constexpr size_t kMostImages = 250;
  const io::Output file(io::with_extension(request.out, "--out", ".png"),
                        {"a picture that flashcaps drew", search::is_grid_file});
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = store::Classifier::load(request.model, device);
  classifier.task->require_supervised("explain");
  const std::vector<std::string>& classes = classifier.classes();
  const int64_t asked = std::ranges::find(classes, request.label) - classes.begin();
  if (request.label && asked == std::ssize(classes)) throw unknown_name("class", *request.label, classes);

  const at::NoGradGuard no_grad;
  std::vector<Explanation> explanations;
  std::vector<at::Tensor> rows;
  const auto add = [&](const std::vector<std::string>& names, const at::Tensor& images) {
    if (explanations.size() + names.size() > kMostImages)
      throw UsageError("a picture holds at most {} images; give fewer", kMostImages);
    const at::Tensor features = classifier.model->features(images.to(device), nn::Mode::kPredict);
    const at::Tensor scores = classifier.model->from_features(features, nn::Mode::kPredict).scores;
    const at::Tensor chosen = request.label ? at::full_like(scores.argmax(1), asked) : scores.argmax(1);
    const at::Tensor maps = eval::evidence_maps(*classifier.model, features, chosen);
    for (int64_t row = 0; row < std::ssize(names); ++row) {
      const auto label = chosen[row].item<int64_t>();
      explanations.push_back(explanation_of(names[row], classes[label], scores[row][label], maps[row]));
      const at::Tensor drawn = report::overlaid(images[row], maps[row]);
      rows.push_back(
          at::stack({images.size(1) == 3 ? images[row] : images[row].mean(0, true).expand_as(drawn), drawn}));
    }
  };
  for_each_input_batch({request.paths.begin(), request.paths.end()}, classifier, request.reading,
                       request.compute.batch_size, add);
  file.write({search::encode_grid(search::draw_grid(at::stack(rows)))});
  return explanations;
}

}  // namespace flashcaps::api
