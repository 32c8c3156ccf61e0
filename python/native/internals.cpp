#include "internals.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "io/download.h"
#include "io/image.h"
#include "kernels/cpu/simd_targets.h"
#include "ops/conv2d/conv2d.h"
#include "ops/support.h"
#include "train/config.h"
#include "train/stepper.h"

namespace flashcaps {
namespace {

namespace py = pybind11;
using train::Classifier;

nn::NamedTensors forward(const Classifier& classifier, const at::Tensor& images, bool with_intermediates) {
  const models::Output output =
      classifier.model->forward(images, with_intermediates ? nn::Mode::kInspect : nn::Mode::kPredict);
  nn::NamedTensors named = output.intermediates;
  named.insert({{"scores", output.scores}, {"capsules", output.capsules}});
  return named;
}

nn::NamedTensors losses(const Classifier& classifier, const at::Tensor& images, const at::Tensor& labels) {
  nn::NamedTensors named;
  const models::Output output = classifier.model->forward(images);
  for (const auto& [name, value] : classifier.model->losses(output, images, labels, 1)) named[name] = value;
  return named;
}

// Tensors on the meta device have no values, so a step that reads one back throws there.
void take_steps_on_meta(const std::map<std::string, std::string>& given, bool settles) {
  const py::gil_scoped_release unlocked;
  const Settings settings = train::resolve_settings({given});
  const data::Dataset dataset = data::load_dataset(settings.text("data"), train::load_options(settings));
  train::Plan plan = train::make_plan(dataset, settings);
  train::Stepper stepper(plan, settings, at::kMeta);
  for (int64_t step = 0; step < 2; ++step) stepper.take(step, 2);
  if (train::Tally tally; settles) stepper.settle(tally);
}

}  // namespace

void bind_internals(py::module_& module) {
  py::class_<Classifier>(module, "Classifier")
      .def(py::init([](const io::Path& path) { return Classifier::load(path, at::kCPU); }))
      .def("forward", &forward, py::arg("images"), py::arg("intermediates") = false)
      .def("features", [](const Classifier& classifier,
                          const at::Tensor& images) { return classifier.model->features(images, nn::Mode::kPredict); })
      .def("from_features",
           [](const Classifier& classifier, const at::Tensor& features, bool training) {
             return classifier.model->from_features(features, training ? nn::Mode::kTrain : nn::Mode::kPredict).scores;
           })
      .def("parameters",
           [](const Classifier& classifier) {
             nn::NamedTensors live;
             for (const nn::Parameter& parameter : classifier.model->parameters.all())
               live[parameter.name] = parameter.value;
             return live;
           })
      .def("losses", &losses);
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
    for (const models::Family& family : models::families()) names.push_back(family.name);
    return names;
  });
  module.def("read_image", [](const std::string& path) { return io::read_image(path, INT32_MAX).pixels; });
  module.def("download_once",
             [](const std::vector<std::string>& urls, const std::string& md5, bool of_contents, const std::string& to) {
               const py::gil_scoped_release unlocked;
               io::download_once({urls, md5, of_contents}, to);
             });
  module.def("take_steps_on_meta", &take_steps_on_meta);
  module.def("simd_targets", &kernels::simd_targets);
  module.def("use_simd_target", &kernels::use_simd_target);
}

}  // namespace flashcaps
