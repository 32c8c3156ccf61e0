#include "data/layouts/layouts.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

// Nothing if the path holds neither image files nor arrays.
std::optional<Catalog> read_images(const io::Path& path, const ReadOptions& options) {
  Catalog catalog{.reading = {.layout = "unlabelled", .parts = {{.images = path.filename()}}}};
  catalog.sources = unlabelled_arrays(path, options);
  if (catalog.sources.empty() && std::filesystem::is_directory(path))
    catalog.sources.push_back(file_source(path, io::list_images(path), options));
  if (!catalog.sources.empty() && catalog.sources.front().folder) catalog.reading.parts.front().images.clear();
  for (int32_t source = 0; source < std::ssize(catalog.sources); ++source) {
    for (int32_t index = 0; index < catalog.sources[source].count; ++index)
      catalog.entries.push_back({.source = source, .index = index, .label = -1, .group = -1, .role = Role::kTrain});
  }
  return catalog.entries.empty() ? std::nullopt : std::optional(std::move(catalog));
}

}  // namespace

Catalog read_layout_or_images(const io::Path& path, const ReadOptions& options, bool strict) {
  try {
    return read_layout(path, options);
  } catch (const Error& error) {
    const bool merely_missing = dynamic_cast<const MissingLabels*>(&error) != nullptr;
    if (!options.given.labels_key.empty() || (strict && !merely_missing)) throw;
    std::optional<Catalog> catalog = read_images(path, options);
    if (!catalog) throw;
    if (!merely_missing) catalog->warnings.push_back(fmt::format("{}; going on without labels", error.what()));
    return *std::move(catalog);
  }
}

}  // namespace flashcaps::data
