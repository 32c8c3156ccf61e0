#include "network.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>
#include <torch/csrc/utils/pybind.h>

#include "api/create.h"
#include "models/reconstruction.h"

namespace flashcaps {
namespace {

namespace py = pybind11;
using Tensors = std::vector<at::Tensor>;
// By a statistic's position: whether its module is in training, and any momentum of the user's.
using Controls = std::map<size_t, std::pair<bool, std::optional<double>>>;

// Holds no weights between calls. Python's side lets one thread in at a time.
class Network {
 public:
  explicit Network(const FileContents& file)
      : classifier_(store::Classifier::from_file({file.first, file.second}, at::kCPU, false)) {}

  // For each tensor: its name, whether it is the backbone's, whether it learns, and its momentum if it is a batch
  // norm's mean.
  auto layout() const {
    std::vector<std::tuple<std::string, bool, bool, double>> all;
    const std::string group = classifier_.model->backbone_group() + ".";
    for (const nn::Parameter& of : classifier_.model->parameters.all()) {
      all.emplace_back(of.name, of.name.starts_with(group) || of.name.starts_with("input."), of.lr_scale > 0,
                       of.momentum);
    }
    return all;
  }

  at::Tensor features(const Tensors& weights, const Controls& controls, const at::Tensor& images, bool training) const {
    return with(weights, controls,
                [&](const models::Model& model) { return model.features(images, mode_of(training)); });
  }

  // `wanted` is "scores", "capsules", "reconstruction" or "loss". A label of -1 means none.
  at::Tensor head(const Tensors& weights, const Controls& controls, const at::Tensor& features, bool training,
                  const std::string& wanted, const std::optional<at::Tensor>& labels,
                  const std::optional<at::Tensor>& images) const {
    return with(weights, controls, [&](const models::Model& model) {
      const models::Output output = model.from_features(features, mode_of(training));
      if (wanted == "scores") return output.scores;
      if (wanted == "capsules") return output.capsules;
      const at::Tensor chosen = labels ? *labels : at::full_like(output.scores.select(1, 0), -1, at::kLong);
      if (wanted == "reconstruction") {
        if (model.reconstruction() == nullptr)
          throw Error("this model has no decoder; train or create one with decoder=True");
        return (*model.reconstruction())(output, chosen);
      }
      at::Tensor loss = output.scores.new_zeros({});
      for (const models::LossTerm& term : model.losses(output, images.value(), chosen, 1)) loss = loss + term.value;
      return loss;
    });
  }

 private:
  static nn::Mode mode_of(bool training) { return training ? nn::Mode::kTrain : nn::Mode::kPredict; }

  template <class Work>
  at::Tensor with(const Tensors& weights, const Controls& controls, const Work& work) const {
    nn::Parameters& parameters = classifier_.model->parameters;
    std::map<size_t, nn::StatisticControl> typed;
    for (const auto& [position, control] : controls) typed[position] = {control.first, control.second};
    parameters.borrow(weights, typed);
    const auto give_back = c10::make_scope_exit([&] { parameters.borrow(Tensors(weights.size())); });
    const py::gil_scoped_release unlocked;
    return work(*classifier_.model);
  }

  store::Classifier classifier_;
};

void save_model(const io::Path& path, const FileContents& contents) {
  store::Classifier::from_file({contents.first, contents.second}, at::kCPU).save(path);
}

// Its probabilities were fitted to other weights, and nothing tells which images have changed those.
FileContents as_trained_further(const FileContents& contents) {
  auto classifier = store::Classifier::from_file({contents.first, contents.second}, at::kCPU);
  classifier.calibration.reset();
  classifier.provenance.mark_all_as_maybe_learnt();
  return contents_of(classifier);
}

}  // namespace

FileContents contents_of(const store::Classifier& classifier) {
  io::TensorFile file = classifier.to_file(classifier.model->parameters.tensors(), classifier.step);
  for (auto& [name, tensor] : file.tensors) tensor = tensor.to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  return {file.tensors, file.metadata};
}

void bind_network(py::module_& module) {
  py::class_<Network>(module, "Network")
      .def(py::init<const FileContents&>())
      .def("layout", &Network::layout)
      .def("features", &Network::features)
      .def("head", &Network::head);
  module.def("create", [](const std::map<std::string, std::string>& settings, std::vector<std::string> classes,
                          bool several_labels, int64_t channels) {
    return contents_of(api::create(settings, std::move(classes), several_labels, channels));
  });
  module.def("save_model", &save_model);
  module.def("as_trained_further", &as_trained_further);
}

}  // namespace flashcaps
