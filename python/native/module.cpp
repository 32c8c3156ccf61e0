// flashcaps._native: what the package's functions call. The operators need no bindings; they register with PyTorch.
#include <ATen/core/grad_mode.h>
#include <torch/csrc/Exceptions.h>

#include "base/host.h"
#include "bindings.h"
#include "devices/replay.h"
#include "io/cache.h"
#include "json.h"
#include "run.h"

namespace flashcaps {
namespace {

using api::Path;

// Messages hold file names, which need not be UTF-8.
py::str as_str(std::string_view text) { return py::bytes(text).attr("decode")("utf-8", "replace"); }

void translate(std::exception_ptr failure) {
  const auto system_error = [](int code, const char* message) {
    const py::handle type(PyExc_OSError);
    const py::object error = code == 0 ? type(as_str(message)) : type(code, as_str(message));
    py::set_error(py::type::of(error), error);
  };
  try {
    std::rethrow_exception(std::move(failure));
  } catch (const SystemError& error) {
    system_error(error.code, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    system_error(error.code().value(), error.what());
  } catch (const Error& error) {
    py::set_error(PyExc_ValueError, as_str(error.what()));
  } catch (const c10::OutOfMemoryError&) {
    py::set_error(PyExc_ValueError, kGpuOutOfMemory);
  } catch (const c10::Error& error) {
    py::set_error(PyExc_ValueError, as_str(error.what_without_backtrace()));
  } catch (python_error& error) {  // From the backward of a user's routing rule.
    error.restore();
  }
}

// What a signal handler raised, kept while the work winds down.
thread_local std::exception_ptr interruption;

bool is_interrupted() {
  const py::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() == 0) return false;
  interruption = std::make_exception_ptr(py::error_already_set());
  return true;
}

// A notebook shows sys.stderr, and not the process's own.
void print_to_python(std::string_view line) {
  const py::gil_scoped_acquire locked;
  const py::handle stream = PySys_GetObject("stderr");
  if (!stream || stream.is_none()) return;  // print would take sys.stdout in its place.
  try {
    py::print(as_str(line), py::arg("file") = stream, py::arg("flush") = true);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();  // Again, for is_interrupted() to find.
  }
}

bool redraw_in_notebook(std::string_view text) {
  const py::gil_scoped_acquire locked;
  const py::handle stream = PySys_GetObject("stderr");
  try {
    if (!stream || !py::str(py::type::of(stream).attr("__module__")).cast<std::string>().starts_with("ipykernel"))
      return false;
    py::print(as_str(text), py::arg("file") = stream, py::arg("end") = "", py::arg("flush") = true);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  }
  return true;
}

std::string run_training(const TextSettings& settings, const std::optional<Path>& config,
                         const std::optional<Path>& out, const std::optional<Path>& resume,
                         const std::optional<Path>& result, bool quiet, std::optional<int64_t> folds,
                         const std::optional<py::function>& on_epoch) {
  // Whatever the caller's modes.
  const c10::InferenceMode recording(false);
  const at::AutoGradMode learning(true);
  api::TrainRequest request{config, settings, out, resume, result};
  request.quiet = quiet;
  request.folds = folds;
  if (on_epoch) {
    request.on_epoch = [&](const store::EpochMetrics& metrics) {
      const py::gil_scoped_acquire locked;
      return (*on_epoch)(to_text(metrics)).cast<bool>();
    };
  }
  return unlocked(
      [&] { return to_text(api::wants_folds(request) ? Json(api::train_folds(request)) : Json(api::train(request))); });
}

// For the command, which words every failure itself.
template <class Result, class... Args>
Result call_python(const py::function& function, const Args&... args) {
  const py::gil_scoped_acquire locked;
  try {
    return function(args...).template cast<Result>();
  } catch (const py::error_already_set& error) {
    throw Error("{}", py::str(error.value()).cast<std::string>());
  }
}

int run_command(const std::vector<std::string>& arguments, const py::function& export_onnx,
                const py::function& check_onnx, const py::function& join_ranks) {
  const cli::Python python{
      [&](const Path& model, bool in_int8) { return call_python<std::string>(export_onnx, model, in_int8); },
      [&](const Path& model, const std::string& exported, const Path& data) {
        const py::gil_scoped_acquire locked;
        return call_python<std::string>(check_onnx, model, py::bytes(exported), data);
      },
      [&](const std::optional<std::string>& url) { return call_python<std::string>(join_ranks, url); }};
  const py::gil_scoped_release released;
  return cli::run(arguments, python);
}

std::function<void()> record_cuda_graph(at::Device device, const std::function<void()>& work) {
  const py::gil_scoped_acquire locked;
  const py::cpp_function lockless([&] { work(); }, py::call_guard<py::gil_scoped_release>());
  return py::module_::import("flashcaps._graphs").attr("record")(device.str(), lockless).cast<std::function<void()>>();
}

}  // namespace

void without_lock(const std::function<void()>& work) {
  try {
    const py::gil_scoped_release released;
    work();
  } catch (const std::exception& error) {
    if (!interruption) throw;
    if (dynamic_cast<const Error*>(&error) != nullptr) print_line(error.what());  // It says how to resume.
    std::rethrow_exception(std::exchange(interruption, {}));
  }
}

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(translate);
  set_host({print_to_python, is_interrupted, redraw_in_notebook});
  devices::set_recorder(at::kCUDA, record_cuda_graph);
  bind_model(module);
  bind_internals(module);
  module.def("train", &run_training);
  module.def("run_command", &run_command);
  module.def("cache_folder", &io::cache_folder);
  module.def("geometry_to_keep", [](const TextSettings& settings, const std::optional<Path>& config) {
    return as_tuple(unlocked([&] { return api::geometry_to_keep(api::TrainRequest{config, settings}); }));
  });
  module.def("shrunk_image", [](std::string_view file, const std::string& axes,
                                const std::tuple<int64_t, int64_t, std::string>& geometry) {
    const auto& [height, width, resize] = geometry;
    return unlocked([&] { return api::shrunk_image({file}, axes, {{height, width}, resize}); });
  });
}

}  // namespace flashcaps
