#include "bindings.h"
#include "io/download.h"
#include "io/image.h"
#include "kernels/cpu/simd_targets.h"
#include "models/presets.h"
#include "ops/conv2d/conv2d.h"
#include "ops/support.h"
#include "tasks/metrics.h"
#include "tasks/paired_test.h"

namespace flashcaps {
namespace {

// Of scores [images,classes], and labels as Outcomes::add() takes them.
tasks::Outcomes outcomes_of(const at::Tensor& scores, const at::Tensor& truth, const at::Tensor& predicted,
                            std::vector<int32_t> groups) {
  tasks::Outcomes outcomes{
      .classes = scores.size(1), .has_several_labels = truth.dim() == 2, .groups = std::move(groups)};
  outcomes.add(scores, truth, predicted);
  return outcomes;
}

void bind_metrics(py::module_& module) {
  py::class_<tasks::Outcomes>(module, "Outcomes")
      .def(py::init(&outcomes_of))
      .def("measure", [](const tasks::Outcomes& of) {
        return to_text(tasks::measure(of).to_json(std::vector<std::string>(of.classes)));
      });
  module.def("paired_test", [](const std::vector<tasks::Outcomes>& first, const std::vector<tasks::Outcomes>& second,
                               const std::vector<uint64_t>& units, const std::string& metric) {
    const auto jackknives = [&](const std::vector<tasks::Outcomes>& seeds) {
      std::vector<tasks::Jackknife> all(seeds.size());
      std::ranges::transform(seeds, all.begin(), [&](const auto& run) { return tasks::jackknife(run, units, metric); });
      return all;
    };
    const auto [difference, interval, p_value] = tasks::paired_difference(jackknives(first), jackknives(second), true);
    return std::tuple(difference, interval, p_value);
  });
}

// For the manual and the typed keywords: each option, with its default in each model that takes it.
std::string describe_options() {
  std::map<config::Key, Json> rows;
  for (const config::ModelSchema& model : models::schemas()) {
    for (const config::Key key : config::run_keys(model.keys)) {
      const config::Option& option = config::option(key);
      rows[key].update({{"key", option.key},
                        {"type", option.type},
                        {"help", option.help},
                        {"choices", option.choices},
                        {"least", option.least},
                        {"most", option.most},
                        {"has_flag", option.flag != nullptr},
                        {"of_model", model.takes(key)}});
      rows[key]["defaults"][model.name] = key == config::Key::model ? option.get({}) : option.get(model.defaults());
    }
  }
  Json all = Json::array();
  for (const auto& [key, row] : rows) all.push_back(row);
  return to_text(all);
}

}  // namespace

void bind_internals(py::module_& module) {
  bind_metrics(module);
  module.def("with_twins", [](const py::function& call) {
    const ops::UseTwins twins;
    return call();
  });
  // As the networks call it. Going through torch.ops would add microseconds that they do not spend.
  module.def("conv2d_elu",
             [](const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, int64_t stride,
                int64_t padding) { return ops::conv2d(x, weight, bias, stride, padding, ops::Activation::kElu); });
  module.def("model_names", [] {
    std::vector<std::string> names;
    for (const config::ModelSchema& schema : models::schemas()) names.push_back(schema.name);
    return names;
  });
  module.def("describe_options", &describe_options);
  module.def("read_image", [](const std::string& path) { return io::read_image(path, INT32_MAX).pixels; });
  module.def("download_once",
             [](const std::vector<std::string>& urls, const std::string& md5, bool of_contents, const std::string& to) {
               const py::gil_scoped_release unlocked;
               io::download_once({urls, md5, of_contents}, to);
             });
  module.def("simd_targets", &kernels::simd_targets);
  module.def("use_simd_target", &kernels::use_simd_target);
}

}  // namespace flashcaps
