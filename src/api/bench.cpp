#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>

#include "api/api.h"
#include "base/errors.h"
#include "devices/compute.h"
#include "io/tensor.h"
#include "kernels/cpu/simd_targets.h"
#include "ops/conv2d/conv2d.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "train/start.h"
#include "train/stepper.h"

namespace flashcaps::api {
namespace {

using Tensors = std::vector<at::Tensor>;

constexpr size_t kLeastCalls = 5;
constexpr double kLeastSeconds = 1;

struct Workload {
  std::string name;
  int64_t batch_size;
  // An operator and its inputs. Without them, the name is a model's, and the work is its training step.
  std::function<Tensors(int64_t batch)> inputs;
  std::function<Tensors(const Tensors&)> apply;
  bool takes_bf16 = false;  // In mixed precision, the layer before hands a feature map over in bf16.
  // The twin stores every vote, in float64, so a check takes a smaller batch.
  int64_t check_batch_size = 20;
  double tolerance = 1e-4;
  // Of a model's images.
  uint16_t side = 28;
  uint16_t channels = 1;
};

Workload routing(int64_t classes) {
  return {fmt::format("dynamic{}", classes), 128,
          [=](int64_t batch) {
            return Tensors{ops::squash(at::randn({batch, 1152, 8})), 0.05 * at::randn({1152, classes, 16, 8})};
          },
          [](const Tensors& x) { return Tensors{dynamic_routing(x[0], x[1])}; }};
}

// The convolutional layer of the matrix networks: 16 windows an image, 800 children, 32 parents.
Workload matrix_routing(bool em) {
  const auto inputs = [=](int64_t batch) {
    Tensors x{at::randn({16 * batch, 800, 4, 4}), at::rand({16 * batch, 800}), 0.5 * at::randn({800, 32, 4, 4})};
    if (em) x.insert(x.end(), {at::randn({32}), at::randn({32})});
    return x;
  };
  const auto apply = [=](const Tensors& x) {
    if (em) {
      const auto [pose, activation] = em_routing(x[0], x[1], x[2], x[3], x[4]);
      return Tensors{pose, activation};
    }
    const auto [pose, mass, log_det] = vb_routing(x[0], x[1], x[2]);
    return Tensors{pose, mass, log_det};
  };
  return {.name = em ? "em" : "vb",
          .batch_size = 8,
          .inputs = inputs,
          .apply = apply,
          .check_batch_size = 1,
          .tolerance = 1e-3};
}

// With 256 channels in and out.
Workload convolution(int64_t batch_size, int64_t side, int64_t kernel, int64_t stride, int64_t padding,
                     ops::Activation activation) {
  const auto noise = [](at::IntArrayRef sizes) { return at::randn(sizes).contiguous(at::MemoryFormat::ChannelsLast); };
  return {fmt::format("conv{0}x{0}", kernel), batch_size,
          [=](int64_t batch) {
            return Tensors{noise({batch, 256, side, side}), noise({256, 256, kernel, kernel}) / (16 * kernel),
                           at::randn({256})};
          },
          [=](const Tensors& x) { return Tensors{ops::conv2d(x[0], x[1], x[2], stride, padding, activation)}; }, true};
}

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all{routing(10),
                                         routing(100),
                                         matrix_routing(false),
                                         matrix_routing(true),
                                         convolution(64, 16, 3, 1, 1, ops::Activation::kElu),
                                         convolution(128, 20, 9, 2, 0, ops::Activation::kNone),
                                         {"capsnet", 128},
                                         {.name = "attention-capsnet", .batch_size = 64, .side = 32, .channels = 3},
                                         {.name = "deep-capsnet", .batch_size = 128, .side = 32, .channels = 3}};
  return all;
}

Tensors leaves(const Tensors& tensors, const at::TensorOptions& options) {
  Tensors copies;
  for (const at::Tensor& tensor : tensors) copies.push_back(tensor.detach().to(options).requires_grad_());
  return copies;
}

// The gradients of all inputs, then the outputs.
Tensors forward_and_backward(const Workload& workload, const Tensors& inputs) {
  const Tensors outputs = workload.apply(inputs);
  Tensors seeds;
  for (const at::Tensor& output : outputs) seeds.push_back(output.detach());
  Tensors results = torch::autograd::grad(outputs, inputs, seeds);
  results.insert(results.end(), outputs.begin(), outputs.end());
  return results;
}

// Float64 takes each operator's plain-ATen twin.
double check_operator(const Workload& workload, int64_t batch_size, at::Device device) {
  const Tensors inputs = workload.inputs(batch_size);
  const Tensors fused = forward_and_backward(workload, leaves(inputs, at::device(device)));
  const Tensors exact = forward_and_backward(workload, leaves(inputs, at::dtype(at::kDouble)));
  Tensors errors;
  for (size_t i = 0; i < exact.size(); ++i)
    errors.push_back((fused[i].cpu() - exact[i]).abs().max() / exact[i].abs().max());
  const auto error = at::stack(errors).max().item<double>();
  if (!(error <= workload.tolerance))
    throw Error("{} is wrong here: its error is {:.1e}, above {:.0e}", workload.name, error, workload.tolerance);
  return error;
}

double time_operator(const Workload& workload, int64_t batch_size, at::Device device, config::Precision precision) {
  Tensors inputs = workload.inputs(batch_size);
  if (precision == config::Precision::kBf16 && workload.takes_bf16) inputs[0] = inputs[0].to(at::kBFloat16);
  inputs = leaves(inputs, at::device(device));
  const auto call = [&] {
    const devices::Autocast autocast(device, precision == config::Precision::kBf16);
    // Reading a value back waits for the device.
    forward_and_backward(workload, inputs).front().select(0, 0).sum().item();
  };
  call();
  return median_seconds(call, kLeastCalls, kLeastSeconds);
}

// The steps of a real run, on noise.
void time_training(const Workload& workload, at::Device device, Measurement& row) {
  const int64_t batch_size = row.batch;
  const uint16_t side = workload.side;
  const at::Tensor noise = at::randint(256, {16 * batch_size, int64_t{side} * side * workload.channels}, at::kByte);
  std::vector<data::StoredImage> images(
      noise.size(0),
      {.height = side, .width = side, .facts = {.height = side, .width = side, .channels = workload.channels}});
  data::Dataset dataset{.classes = {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}};
  dataset.sources.push_back({.name = [](int64_t /*index*/) { return "noise"; }});
  data::Split& split = dataset.splits["train"] = {io::to_array(noise).data};
  for (int32_t row = 0; row < std::ssize(images); ++row) {
    images[row].offset = row * noise.size(1);
    images[row].facts.digest = row;
    split.samples.push_back({.image = &images[row], .label = row % 10, .number = row});
  }
  config::Options options = models::preset_named(workload.name).defaults();
  options.batch_size = batch_size;
  options.precision = row.precision;
  options.val_fraction = 0;
  train::Plan plan = train::make_plan({{std::shared_ptr<void>(), &dataset}}, options);
  train::require_memory(plan, device);
  train::Stepper stepper(plan, options, device);
  eval::Tally tally;
  int64_t step = 0;
  const auto take = [&] {
    do stepper.take(step++, 10'000);
    while (!stepper.should_synchronise());
    stepper.synchronise(tally);
  };
  take();
  const int64_t steps_at_once = step;
  take();
  const int64_t warm_up = step;
  const train::StepTimes before = stepper.times();
  row.seconds = median_seconds(take, kLeastCalls, kLeastSeconds) / static_cast<double>(steps_at_once);
  if (!device.is_cpu()) return;  // The host's times say nothing of the device's.
  const auto mean = [&](double train::StepTimes::* part) {
    return (stepper.times().*part - before.*part) / static_cast<double>(step - warm_up);
  };
  row.parts = {{"data", mean(&train::StepTimes::data)},
               {"forward", mean(&train::StepTimes::forward)},
               {"backward", mean(&train::StepTimes::backward)},
               {"optimiser", mean(&train::StepTimes::optimiser)}};
}

Measurement run(const Workload& workload, const BenchRequest& request, at::Device device, config::Precision precision) {
  at::manual_seed(0);
  const int64_t batch_size =
      request.batch_size.value_or(request.check ? workload.check_batch_size : workload.batch_size);
  Measurement row{workload.name,         batch_size,   request.check ? config::Precision::kFp32 : precision,
                  at::get_num_threads(), device.str(), kernels::simd_targets().front()};
  if (request.check) {
    if (!workload.apply) throw UsageError("--check is for operators, and {} is a model", workload.name);
    row.error = check_operator(workload, batch_size, device);
    row.tolerance = workload.tolerance;
    return row;
  }
  if (workload.apply) {
    row.seconds = time_operator(workload, batch_size, device, precision);
  } else {
    time_training(workload, device, row);
  }
  return row;
}

}  // namespace

std::vector<Measurement> bench(const BenchRequest& request) {
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const config::Precision precision = devices::resolve_precision(request.precision, device);
  if (request.workload)
    return {run(find_named("workload", *request.workload, workloads()), request, device, precision)};
  std::vector<Measurement> rows;
  for (const Workload& workload : workloads()) {
    if (workload.apply || !request.check) rows.push_back(run(workload, request, device, precision));
  }
  return rows;
}

}  // namespace flashcaps::api
