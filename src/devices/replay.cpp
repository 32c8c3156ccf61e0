#include "devices/replay.h"

#include <map>

namespace flashcaps::devices {
namespace {

// Libraries choose their kernels and allocate their workspaces in the first calls, which cannot be recorded.
constexpr int64_t kCallsBeforeRecording = 2;

std::map<at::DeviceType, Recorder>& recorders() {
  static std::map<at::DeviceType, Recorder> by_type;
  return by_type;
}

bool has_same_shape(const at::Tensor& one, const at::Tensor& other) {
  return one.defined() == other.defined() && (!one.defined() || one.sizes() == other.sizes());
}

}  // namespace

void set_recorder(at::DeviceType type, Recorder recorder) { recorders()[type] = std::move(recorder); }

at::Tensor Replay::operator()(const Inputs& inputs, const Work& work) {
  if (!recorders().contains(device_.type())) return work(inputs);
  if (!std::ranges::equal(inputs, inputs_, has_same_shape)) {
    *this = Replay(device_);
    for (const at::Tensor& input : inputs) inputs_.push_back(input.defined() ? input.clone() : input);
  }
  if (calls_++ < kCallsBeforeRecording) return work(inputs);
  for (size_t at = 0; at < inputs.size(); ++at) {
    if (inputs[at].defined()) inputs_[at].copy_(inputs[at]);
  }
  if (!replay_) replay_ = recorders().at(device_.type())(device_, [&] { result_ = work(inputs_); });
  replay_();
  return result_.clone();
}

}  // namespace flashcaps::devices
