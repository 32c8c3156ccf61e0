#include "data/protocols/protocols.h"

#include "base/errors.h"
#include "base/host.h"
#include "data/known.h"
#include "io/cache.h"
#include "io/npy.h"
#include "io/tensor.h"

namespace flashcaps::data {
namespace {

// Raise it whenever a protocol gives other images.
constexpr int kProtocolVersion = 1;

struct Protocol {
  std::string_view name;
  const char* usual_source;
  Generated (*generate)(const io::Path& source, const Copies& copies);
  Copies copies;
};
constexpr std::array kProtocols{Protocol{"affnist", "mnist", affine_digits, {.val = 2, .test = 32}},
                                Protocol{"affnist-small", "mnist", affine_digits},
                                Protocol{"multimnist", "mnist", overlapping_digits, {.train = 8, .val = 2, .test = 10}},
                                Protocol{"multimnist-small", "mnist", overlapping_digits},
                                Protocol{"eth80", "", new_viewpoints}};

void write_generated(const Generated& generated, const io::Path& folder) {
  io::make_folder(folder);
  const size_t width = std::ranges::max(generated.classes, {}, &std::string::size).size();
  std::string names;
  for (const std::string& name : generated.classes) names += name + std::string(width - name.size(), '\0');
  io::write_atomically(
      folder / "classes.npy",
      {io::npy_header({'S', static_cast<int64_t>(width)}, {std::ssize(generated.classes)}, false), names});
  for (const auto& [split, arrays] : generated.splits) {
    for (const auto& [name, tensor] :
         {std::pair{"images", arrays.images}, {"labels", arrays.labels}, {"groups", arrays.groups}}) {
      if (!tensor.defined()) continue;
      const io::Array array = io::to_array(tensor.contiguous());
      io::write_atomically(folder / fmt::format("{}_{}.npy", split, name),
                           {io::npy_header(array.type, array.shape, false), array.data.view});
    }
  }
}

}  // namespace

std::optional<GeneratedData> GeneratedData::named(const std::string& data) {
  const std::string name = data.substr(0, data.find(':'));
  const auto* found = std::ranges::find(kProtocols, name, &Protocol::name);
  if (found == kProtocols.end() || std::filesystem::exists(data)) return std::nullopt;
  return GeneratedData{name, name == data ? found->usual_source : data.substr(name.size() + 1)};
}

io::Path GeneratedData::locate() const {
  if (source.empty()) throw UsageError("{0} is made from your own copy of its images; give it as {0}:FOLDER", protocol);
  const Protocol& found = find_named("protocol", protocol, kProtocols);
  const io::Path path = locate_data(source);
  const auto make = [&](const io::Path& folder) {
    note(fmt::format("generating {} from {}", protocol, source));
    write_generated(found.generate(path, found.copies), folder);
  };
  return io::derived_from(path, make, fmt::format("//{} {}", protocol, kProtocolVersion));
}

}  // namespace flashcaps::data
