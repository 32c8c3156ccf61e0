#include <matio.h>

#include "base/machine.h"
#include "io/array_formats.h"
#include "io/cache.h"
#include "io/npy.h"

namespace flashcaps::io {
namespace {

// matio reports a truncated file only in its log, and returns success and zeros.
thread_local std::string first_message;

void keep_message(int /*level*/, const char* message) {
  if (first_message.empty()) first_message = message;
}

ElementType mat_element_type(const matvar_t& variable) {
  static const std::map<matio_classes, const char*> types{
      {MAT_C_DOUBLE, "f8"}, {MAT_C_SINGLE, "f4"}, {MAT_C_INT8, "i1"},   {MAT_C_UINT8, "u1"}, {MAT_C_INT16, "i2"},
      {MAT_C_UINT16, "u2"}, {MAT_C_INT32, "i4"},  {MAT_C_UINT32, "u4"}, {MAT_C_INT64, "i8"}, {MAT_C_UINT64, "u8"}};
  const auto type = types.find(variable.class_type);
  if (type == types.end() || variable.isComplex != 0) return {};
  return parse_element_type(variable.isLogical != 0 && variable.class_type == MAT_C_UINT8 ? "b1" : type->second);
}

void convert(const Path& path, const Path& folder) {
  const auto check = [&](bool succeeded) {
    if (succeeded && first_message.empty()) return;
    throw Error("{} is truncated, damaged or not a MATLAB file", path.string());
  };
  first_message.clear();
  Mat_LogInitFunc("flashcaps", keep_message);
  const std::unique_ptr<mat_t, int (*)(mat_t*)> file(Mat_Open(path.c_str(), MAT_ACC_RDONLY), Mat_Close);
  check(file != nullptr);
  make_folder(folder);
  ExpansionLimit limit(path);
  using Variable = std::unique_ptr<matvar_t, void (*)(matvar_t*)>;
  while (const Variable variable{Mat_VarReadNextInfo(file.get()), Mat_VarFree}) {
    if (variable->name == nullptr || variable->rank < 1 ||
        std::string_view(variable->name).find('/') != std::string_view::npos)
      continue;
    const ElementType type = mat_element_type(*variable);
    const std::vector<int64_t> shape(variable->dims, variable->dims + variable->rank);
    auto bytes = static_cast<double>(type.width);
    for (const int64_t side : shape) bytes *= static_cast<double>(static_cast<size_t>(side));
    limit.add(bytes);
    if (bytes > memory_limit())
      throw Error("{} in {} is larger than memory; save it as .npy", variable->name, path.string());
    // What is not numeric becomes a header alone, so that messages can still list it.
    OutputFile copy(folder / fmt::format("{}.npy", variable->name));
    copy.write(npy_header(type, shape, true));
    if (bytes > 0) {
      check(Mat_VarReadDataAll(file.get(), variable.get()) == 0 && variable->data != nullptr);
      copy.write({static_cast<const char*>(variable->data), variable->nbytes});
    }
    copy.close();
  }
  check(true);
}

}  // namespace

Path mat_as_npy_folder(const Path& path) {
  require_file(path);
  return derived_from(path, [&](const Path& folder) { convert(path, folder); });
}

}  // namespace flashcaps::io
