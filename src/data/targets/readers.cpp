#include "data/targets/readers.h"

#include "data/checks/checks.h"
#include "data/layouts/layouts.h"

namespace flashcaps::data {
namespace {

// Classes were refused for a cause that another task explains, and that task's reading leaves no doubt.
std::optional<Catalog> read_other_task(const io::Path& path, const ReadOptions& options, const Error& cause) {
  const bool lacks_labels = dynamic_cast<const MissingLabels*>(&cause) != nullptr;
  const auto says = [&](std::string_view words) {
    return std::string_view(cause.what()).find(words) != std::string::npos;
  };
  std::optional<Catalog> masks, numbers;
  if (says(kWayToMasks)) {
    masks = read_masks(path, options);
    if (!has_only_storage_folders(*masks)) masks.reset();
  }
  try {
    if (lacks_labels || says(kWayToNumbers)) numbers = read_numbers(path, options);
    if (numbers && !are_plainly_measured(*numbers->targets)) numbers.reset();
  } catch (const Error&) {
    return masks;
  }
  if (masks && numbers)
    throw Error("{} has both masks and numbers; pass {} or {}", path.string(), kWayToMasks, kWayToNumbers);
  return masks ? masks : numbers;
}

}  // namespace

Catalog read_any_task(const io::Path& path, const ReadOptions& options) {
  const std::string& task = options.given.task.empty() ? options.remembered.task : options.given.task;
  if (task == "numbers") return read_numbers(path, options);
  if (task == "masks") return read_masks(path, options);
  if (task == "anomalies") return read_anomalies(path, options);
  if (!task.empty() || !options.model_classes.empty() || options.is_confirmed()) return read_layout(path, options);
  if (options.given.label_pattern.empty() && has_only_good_images(path)) return read_anomalies(path, options);
  try {
    return read_layout(path, options);
  } catch (const Error& error) {
    if (std::optional<Catalog> other = read_other_task(path, options, error)) return *std::move(other);
    throw;
  }
}

}  // namespace flashcaps::data
