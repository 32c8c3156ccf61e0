// A model, for `load`, for a torch.nn.Module that computes with its own tensors, and for export.
#include <c10/util/ScopeExit.h>

#include "api/create.h"
#include "api/loaded_model.h"
#include "base/progress.h"
#include "bindings.h"
#include "eval/evidence.h"
#include "json.h"
#include "tasks/losses.h"

namespace flashcaps {
namespace {

using api::LoadedModel;
using Tensors = std::vector<at::Tensor>;
// A model file's tensors and metadata, as Python holds and pickles them.
using FileContents = std::pair<nn::NamedTensors, std::map<std::string, std::string>>;
// By a statistic's position: whether its module is in training, and any momentum of the user's.
using Controls = std::map<size_t, std::pair<bool, std::optional<double>>>;

const models::Model& network_of(const LoadedModel& model) { return *model.classifier().model; }
nn::Mode mode_of(bool training) { return training ? nn::Mode::kTrain : nn::Mode::kPredict; }

FileContents contents_of(const store::Classifier& classifier) {
  io::TensorFile file = classifier.to_file(classifier.model->parameters.tensors(), classifier.step);
  for (auto& [name, tensor] : file.tensors) tensor = tensor.to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  return {file.tensors, file.metadata};
}

// Each is a path, a file's contents, or an array as NumPy's notation of its type, its shape and its bytes.
std::vector<api::Input> as_inputs(const py::list& given) {
  std::vector<api::Input> inputs;
  for (const py::handle item : given) {
    if (py::isinstance<py::bytes>(item)) {
      inputs.emplace_back(io::Bytes::own(item.cast<std::string>()));
    } else if (py::isinstance<py::tuple>(item)) {
      auto [type, shape, values] = item.cast<std::tuple<std::string, std::vector<int64_t>, std::string>>();
      inputs.emplace_back(
          io::dense_array(io::parse_element_type(type), shape, io::Bytes::own(std::move(values)), "input"));
    } else {
      inputs.emplace_back(item.cast<io::Path>());
    }
  }
  return inputs;
}

// Strict, since a skipped image would shift the rows after it.
void bind_inference(py::class_<LoadedModel>& bound) {
  bound.def("predict", [](const LoadedModel& model, const py::list& given, std::optional<int64_t> first,
                          const TextSettings& settings, int64_t topk) {
    Json all = Json::array();
    std::vector<at::Tensor> masks;
    without_lock([&, inputs = as_inputs(given)] {
      model.predict(inputs, {settings, true, first}, topk, [&](const api::ImagePrediction& prediction) {
        all.push_back(prediction);
        if (const auto& mask = prediction.mask) {
          masks.push_back(at::from_blob(const_cast<uint8_t*>(mask->values.data()),
                                        {mask->height, mask->width, mask->channels},
                                        mask->value_bytes() == 2 ? at::kUInt16 : at::kByte)
                              .squeeze(2)
                              .clone());
        }
      });
    });
    return std::pair(to_text(all), masks);
  });
  bound.def("embed", [](const LoadedModel& model, const py::list& given, std::optional<int64_t> first,
                        const TextSettings& settings, const std::optional<std::string>& features) {
    return unlocked([&, inputs = as_inputs(given)] { return model.embed(inputs, {settings, true, first}, features); });
  });
  bound.def("evaluate", [](const LoadedModel& model, const io::Path& data, const TextSettings& settings,
                           const std::optional<std::string>& split, int64_t limit, bool pairs, bool robustness,
                           bool probes, bool strict, bool predictions, bool curves) {
    const api::EvalRequest request{.data = data,
                                   .split = split,
                                   .limit = limit,
                                   .pairs = pairs,
                                   .robustness = robustness,
                                   .probes = probes,
                                   .gives_predictions = predictions,
                                   .gives_curves = curves,
                                   .reading = {settings, strict}};
    const c10::InferenceMode learning(false);  // Probes learn.
    return unlocked([&] { return to_text(model.evaluate(request)); });
  });
}

// What an exported model gives, under its names.
std::vector<std::pair<std::string, at::Tensor>> judge(const LoadedModel& model, const at::Tensor& images,
                                                      bool with_maps) {
  const store::Classifier& classifier = model.classifier();
  if (const tasks::MeasuredTask* task = classifier.task->measured())
    return task->outputs(classifier.judge(classifier.features(images, nn::Mode::kPredict)).readings());
  const bool has_maps = with_maps && eval::maps_share_a_scale(classifier);
  const at::Tensor features = classifier.features(images, has_maps ? nn::Mode::kInspect : nn::Mode::kPredict);
  const store::Verdict verdict = classifier.judge(features, tasks::texture_of(images));
  std::vector<std::pair<std::string, at::Tensor>> outputs{{"scores", verdict.output.scores}};
  if (classifier.calibration)
    outputs.insert(outputs.end(), {{"probabilities", verdict.probabilities}, {"unknown", verdict.unknown}});
  // Where the answer is more than the best score.
  if (classifier.has_thresholds() || !classifier.task->kind.classes_compete)
    outputs.emplace_back("labels", tasks::indicators(verdict.predicted, std::ssize(classifier.classes())).gt(0));
  if (!has_maps) return outputs;
  outputs.emplace_back("maps", eval::scaled_maps(classifier, features).clamp_max(1));
  return outputs;
}

// `wanted` is "scores", "capsules", "reconstruction" or "loss". A label of -1 means none.
at::Tensor head(const LoadedModel& model, const at::Tensor& features, bool training, const std::string& wanted,
                const std::optional<at::Tensor>& labels, const std::optional<at::Tensor>& images,
                const std::optional<at::Tensor>& view_features) {
  const py::gil_scoped_release unlocked;
  const models::Model& network = network_of(model);
  models::Output output = network.from_features(features, mode_of(training));
  if (wanted == "scores") return output.scores;
  if (wanted == "capsules") return output.capsules;
  if (network.head->task.kind.is_measured) network.head->task.require(tasks::Need::kClasses, wanted);
  const at::Tensor chosen = labels ? *labels : at::full_like(output.scores.select(1, 0), -1, at::kLong);
  if (wanted == "reconstruction") {
    if (!network.head->reconstruction) throw Error("this model has no decoder; train or create one with decoder=True");
    return (*network.head->reconstruction)(output, chosen);
  }
  output.view_features = view_features.value_or(at::Tensor());
  at::Tensor loss = output.scores.new_zeros({});
  for (const models::LossTerm& term : network.losses(output, images.value(), chosen, 1)) loss = loss + term.value;
  return loss;
}

// Python's side lets one thread in at a time.
py::object with_weights(const LoadedModel& model, const Tensors& weights, const Controls& controls,
                        const py::function& call) {
  nn::Parameters& parameters = model.classifier().model->parameters;
  std::map<size_t, nn::StatisticControl> typed;
  for (const auto& [position, control] : controls) typed[position] = {control.first, control.second};
  parameters.borrow(weights, typed);
  const auto give_back = c10::make_scope_exit([&] { parameters.borrow(Tensors(weights.size())); });
  return call();
}

void bind_network(py::class_<LoadedModel>& bound) {
  bound.attr("meaning_of_maps") = eval::kMeaningOfMaps;
  bound.def("judge", &judge, py::arg("images"), py::arg("with_maps") = false).def("with_weights", &with_weights);
  bound.def(
      "features",
      [](const LoadedModel& model, const at::Tensor& images, bool training, bool of_views) {
        const models::Model& network = network_of(model);
        return of_views ? network.view_features(images, mode_of(training))
                        : network.features(images, mode_of(training));
      },
      py::arg("images"), py::arg("training") = false, py::arg("of_views") = false,
      py::call_guard<py::gil_scoped_release>());
  bound.def("head", &head, py::arg("features"), py::arg("training") = false, py::arg("wanted") = "scores",
            py::arg("labels") = py::none(), py::arg("images") = py::none(), py::arg("view_features") = py::none());
  bound.def(
      "features_in_bf16", [](const LoadedModel& model) { return network_of(model).features_in_bf16(); },
      py::keep_alive<0, 1>());
  bound.def(
      "forward",
      [](const LoadedModel& model, const at::Tensor& images, bool intermediates) {
        const models::Output output =
            network_of(model).forward(images, intermediates ? nn::Mode::kInspect : nn::Mode::kPredict);
        nn::NamedTensors named = output.intermediates;
        named.insert({{"scores", output.scores}, {"capsules", output.capsules}});
        return named;
      },
      py::arg("images"), py::arg("intermediates") = false);
  bound.def("losses", [](const LoadedModel& model, const at::Tensor& images, const at::Tensor& labels) {
    nn::NamedTensors named;
    for (const auto& [name, value] : network_of(model).losses(network_of(model).forward(images), images, labels, 1))
      named[name] = value;
    return named;
  });
}

void bind_properties(py::class_<LoadedModel>& bound) {
  const auto property = [&](const char* name, auto get) {
    bound.def_property_readonly(name, [=](const LoadedModel& model) { return get(model.classifier()); });
  };
  using store::Classifier;
  property("name", [](const Classifier& of) { return of.preset->name; });
  // Through JSON, which makes every name valid UTF-8.
  property("classes",
           [](const Classifier& of) -> std::vector<std::string> { return Json::parse(to_text(of.classes())); });
  property("classes_compete", [](const Classifier& of) { return of.task->kind.classes_compete; });
  property("compares_views", [](const Classifier& of) { return of.model->head->compares_views; });
  property("score_kind", [](const Classifier& of) { return of.model->head->score_kind; });
  property("input_shape", [](const Classifier& of) {
    return std::tuple(of.preprocessing.channels, of.preprocessing.height, of.preprocessing.width);
  });
  property("input_range", [](const Classifier& of) { return of.preprocessing.range; });
  property("resize", [](const Classifier& of) { return of.preprocessing.resize; });
  property("geometry_to_keep",
           [](const Classifier& of) { return as_tuple(api::geometry_to_keep(of.preprocessing.geometry())); });
  property("preprocessing", [](const Classifier& of) { return to_text(of.preprocessing); });
  property("task", [](const Classifier& of) { return of.task->kind.name; });
  property("tile", [](const Classifier& of) { return std::max<int64_t>(of.reading.tile, 0); });
  property("rate", [](const Classifier& of) { return of.reading.rate; });
  property("has_folds", [](const Classifier& of) { return !of.folds.empty(); });
  property("backbones", [](const Classifier& of) { return of.has_one_backbone() ? 1 : of.folds.size(); });
  property("contents", &contents_of);
  // For each: its name, its value, whether it is the backbone's, whether it learns, and its momentum if it is a batch
  // norm's mean.
  property("parameters", [](const Classifier& of) {
    std::vector<std::tuple<std::string, at::Tensor, bool, bool, double>> all;
    for (const nn::Parameter& one : of.model->parameters.all())
      all.emplace_back(one.name, one.value, of.model->is_of_features(one.name), one.lr_scale > 0, one.momentum);
    return all;
  });
}

}  // namespace

void bind_model(py::module_& module) {
  py::class_<LoadedModel> bound(module, "Model");
  bound.def(py::init([](const io::Path& path, const std::string& device, int64_t batch_size) {
              return LoadedModel(path, {device, 0, batch_size});
            }),
            py::arg("path"), py::arg("device") = "cpu", py::arg("batch_size") = 128);
  bound.def(py::init([](const FileContents& file, const std::string& device, int64_t batch_size, bool with_weights) {
              return LoadedModel({file.first, file.second}, {device, 0, batch_size}, with_weights);
            }),
            py::arg("contents"), py::arg("device") = "cpu", py::arg("batch_size") = 128,
            py::arg("with_weights") = true);
  py::class_<Progress>(module, "Progress")
      .def(py::init(
          [](const std::string& unit, int64_t total) { return std::make_unique<Progress>(unit, 0, total, 2); }))
      .def("advance", [](Progress& progress, int64_t done) { without_lock([&] { progress.advance(done); }); });
  bind_properties(bound);
  bind_inference(bound);
  bind_network(bound);
  module.def("create", [](const TextSettings& settings, std::vector<std::string> classes, bool several_labels,
                          int64_t channels) {
    return contents_of(api::create(settings, several_labels ? tasks::several_labels_task() : tasks::one_label_task(),
                                   std::move(classes), channels));
  });
  module.def("save_model", [](const io::Path& path, const FileContents& file) {
    store::Classifier::from_file({file.first, file.second}, at::kCPU).save(path);
  });
  // Its probabilities were fitted to other weights, and nothing tells which images have changed those.
  module.def("as_trained_further", [](const FileContents& file) {
    auto classifier = store::Classifier::from_file({file.first, file.second}, at::kCPU);
    classifier.calibration.reset();
    classifier.provenance.mark_all_as_maybe_learnt();
    return contents_of(classifier);
  });
}

}  // namespace flashcaps
