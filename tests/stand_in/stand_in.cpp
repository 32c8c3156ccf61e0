// An accelerator for tests, `--device standin`, on PyTorch's back end PrivateUse1. Its memory is the host's and the
// CPU's kernels do its work, but it is as strict as a GPU: it refuses tensors of mixed devices, and its addresses lead
// nowhere, so that a direct read crashes. It also counts the host's waits, and records and replays graphs.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "devices/replay.h"

namespace {

using torch::jit::Stack;

const at::Device kDevice(at::kPrivateUse1, 0);  // NOLINT(bugprone-throwing-static-initialization)

int64_t memory_bytes = int64_t{16} << 30;
int64_t waits = 0;
int64_t uploaded_bytes = 0;
int64_t replays = 0;
using Graph = std::vector<std::function<void()>>;
Graph* recording = nullptr;

// The same memory as seen from the other side. A device's address is the host's with a bit that no valid one has.
at::DataPtr from_other_side(const at::Storage& storage) {
  constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(storage.data()) ^ kDeviceBit), new at::Storage(storage),
          [](void* owner) { delete static_cast<at::Storage*>(owner); },
          storage.device().is_cpu() ? kDevice : at::Device(at::kCPU)};
}

void set_view(const at::Tensor& tensor, at::Storage storage, const at::Tensor& like) {
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
}

// Takes the tensors of one call to the host, and its results back. Those that share a storage go on sharing one.
class Crossing {
 public:
  at::Storage mirrored(const at::Storage& storage) {
    for (const auto& [one, other] : pairs_) {
      // The CPU's kernel may have grown it, which moves it.
      if (other.is_alias_of(storage) && other.nbytes() == one.nbytes()) return one;
      if (one.is_alias_of(storage)) return other;
    }
    const at::Storage mirror(at::Storage::use_byte_size_t(), storage.nbytes(), from_other_side(storage),
                             c10::GetAllocator(storage.device().is_cpu() ? kDevice.type() : at::kCPU), true);
    return pairs_.emplace_back(storage, mirror).second;
  }

  at::Tensor mirrored(const at::Tensor& tensor) {
    const at::Storage storage = mirrored(tensor.storage());
    at::Tensor mirror = at::detail::make_tensor<c10::TensorImpl>(
        at::Storage(storage),
        c10::DispatchKeySet(tensor.is_cpu() ? c10::DispatchKey::PrivateUse1 : c10::DispatchKey::CPU), tensor.dtype());
    set_view(mirror, storage, tensor);
    return mirror;
  }

 private:
  std::vector<std::pair<at::Storage, at::Storage>> pairs_;
};

// Also within lists.
c10::IValue with_tensors(const c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) changed.push_back(with_tensors(item, change));
  return changed;
}

std::vector<at::Tensor> tensors_in(const Stack& stack) {
  std::vector<at::Tensor> all;
  for (const c10::IValue& value : stack)
    with_tensors(value, [&](const at::Tensor& one) { return all.emplace_back(one); });
  return all;
}

void wait_for_device() {
  TORCH_CHECK(recording == nullptr, "standin: a graph cannot wait for the device");
  ++waits;
}

void run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const Stack given = torch::jit::pop(*stack, schema.arguments().size());
  if (op.hasTag(at::Tag::data_dependent_output) || schema.name() == "aten::nonzero") wait_for_device();
  Crossing crossing;
  Stack arguments;
  for (const c10::IValue& value : given) {
    if (value.isDevice() || value.isStorage()) {
      arguments.push_back(value.isDevice() ? c10::IValue(at::Device(at::kCPU)) : crossing.mirrored(value.toStorage()));
      continue;
    }
    arguments.push_back(with_tensors(value, [&](const at::Tensor& tensor) {
      TORCH_CHECK(!tensor.is_cpu() || tensor.dim() == 0, "standin: ", schema.name(), " got a tensor on the CPU");
      return tensor.is_cpu() ? tensor : crossing.mirrored(tensor);
    }));
  }
  const auto run = [op, arguments] {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    Stack results = arguments;
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &results);
    return results;
  };
  const Stack results = run();
  const std::vector<at::Tensor> on_device = tensors_in(given);
  const std::vector<at::Tensor> on_host = tensors_in(arguments);
  for (size_t at = 0; at < on_host.size(); ++at) {
    // An output may have been resized.
    const bool is_unchanged = on_device[at].is_cpu() || (on_device[at].is_same_size(on_host[at]) &&
                                                         on_device[at].strides() == on_host[at].strides());
    if (!is_unchanged) set_view(on_device[at], crossing.mirrored(on_host[at].storage()), on_host[at]);
  }
  for (const c10::IValue& result : results) {
    stack->push_back(with_tensors(result, [&](const at::Tensor& tensor) {
      const auto found = std::ranges::find_if(on_host, [&](const at::Tensor& one) { return one.is_same(tensor); });
      return found != on_host.end() ? on_device[found - on_host.begin()] : crossing.mirrored(tensor);
    }));
  }
  if (recording == nullptr) return;
  recording->push_back([run, recorded = tensors_in(results)] {
    const std::vector<at::Tensor> again = tensors_in(run());
    for (size_t at = 0; at < recorded.size(); ++at) {
      if (!recorded[at].is_alias_of(again[at])) recorded[at].copy_(again[at]);
    }
  });
}

at::Tensor copy(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  const auto on_host = [](const at::Tensor& tensor) { return tensor.is_cpu() ? tensor : Crossing().mirrored(tensor); };
  TORCH_CHECK(recording == nullptr || from.device() == to.device(), "standin: a graph cannot copy to or from the host");
  if (to.is_cpu() || (from.is_cpu() && !non_blocking)) wait_for_device();
  if (from.is_cpu()) uploaded_bytes += static_cast<int64_t>(from.nbytes());
  const auto run = [source = on_host(from), target = on_host(to)] { target.copy_(source); };
  run();
  if (recording != nullptr) recording->push_back(run);
  return to;
}

// The work has run by the time it is recorded, which stands for its first replay.
std::function<void()> record(at::Device /*device*/, const std::function<void()>& work) {
  Graph graph;
  recording = &graph;
  work();
  recording = nullptr;
  return [graph, has_run = true]() mutable {
    ++replays;
    if (std::exchange(has_run, false)) return;
    for (const auto& operation : graph) operation();
  };
}

struct Allocator final : c10::DeviceAllocator {
  at::DataPtr allocate(size_t bytes) override {
    return from_other_side(at::empty({static_cast<int64_t>(bytes)}, at::kByte).storage());
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override { TORCH_CHECK(false); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const at::DataPtr& /*memory*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override { return {}; }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex /*index*/) override {}
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override { return {memory_bytes, memory_bytes}; }
};

// One device with one stream, whose work is done as soon as it is queued.
struct Guard final : c10::impl::NoOpDeviceGuardImpl<at::kPrivateUse1> {
  at::Device exchangeDevice(at::Device /*device*/) const override { return kDevice; }
  at::Device getDevice() const override { return kDevice; }
  c10::Stream getStream(at::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

}  // namespace

TORCH_LIBRARY(standin, library) {
  static Allocator allocator;
  static Guard guard;
  static Hooks hooks;
  c10::register_privateuse1_backend("standin");
  c10::SetAllocator(at::kPrivateUse1, &allocator);
  c10::impl::registerDeviceGuard(at::kPrivateUse1, &guard);
  at::RegisterPrivateUse1HooksInterface(&hooks);
  flashcaps::devices::set_recorder(at::kPrivateUse1, record);
  library.def("set_memory(int bytes) -> ()", [](int64_t bytes) { memory_bytes = bytes; });
  library.def("take_counts() -> (int waits, int uploaded_bytes, int replays)", [] {
    return std::tuple(std::exchange(waits, 0), std::exchange(uploaded_bytes, 0), std::exchange(replays, 0));
  });
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", &copy);
  // These would otherwise look for a device's own implementation.
  for (const char* name : {"convolution", "convolution_backward"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}
