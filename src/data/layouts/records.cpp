// The two binary layouts of the classic data sets: MNIST's IDX files, and CIFAR's records.
#include <regex>
#include <set>

#include "base/text.h"
#include "data/layouts/array_files.h"
#include "data/layouts/labelled_array.h"
#include "io/archive.h"
#include "io/array_formats.h"

namespace flashcaps::data {
namespace {

FoundArray read_idx(const io::Path& file) {
  return {io::parse_idx(io::map_file(io::uncompressed(file)), file), file, file.filename()};
}

}  // namespace

std::optional<IdxName> idx_name(const io::Path& file) {
  static const std::regex pattern(R"((.*)(images|labels)[-._]idx\d[-._][a-z]+(\.gz)?)");
  const std::string name = lower_case(file.filename());
  std::smatch parts;
  if (!std::regex_match(name, parts, pattern)) return std::nullopt;
  return IdxName{parts[1], parts[2] == "images"};
}

std::optional<Catalog> read_idx_files(const Paths& files, const ReadOptions& options) {
  struct Pair {
    io::Path images;
    io::Path labels;
  };
  std::map<std::string, Pair> pairs;
  for (const io::Path& file : files) {
    const std::optional<IdxName> name = idx_name(file);
    if (!name) continue;
    // torchvision keeps each file both with and without gzip. The plain one sorts first.
    io::Path& kept = name->is_images ? pairs[name->prefix].images : pairs[name->prefix].labels;
    if (kept.empty()) kept = file;
  }
  if (pairs.empty()) return std::nullopt;
  const io::Path folder = files.front().parent_path();
  std::vector<LabelledArray> parts;
  std::set<Role> roles;
  for (const auto& [prefix, pair] : pairs) {
    if (pair.labels.empty()) throw MissingLabels("{} has no labels file beside it", pair.images.string());
    if (pair.images.empty()) throw Error("{} has no images file beside it", pair.labels.string());
    const Role role = role_in_name(prefix).value_or(Role::kTrain);
    if (!roles.insert(role).second) {
      throw Error("{} holds more than one {} split; keep one data set in a folder", folder.string(), split_name(role));
    }
    parts.push_back({read_idx(pair.images), read_idx(pair.labels), std::nullopt, role});
    // EMNIST's files hold each image transposed.
    io::Array& images = parts.back().images.array;
    const bool is_left_to_us =
        options.given.axes.empty() && options.remembered.axes.empty() && !options.keeps_emnist_turned;
    if (prefix.starts_with("emnist") && images.rank() == 3 && is_left_to_us) images = images.permuted({0, 2, 1});
  }
  return catalog_of_arrays("idx", parts, read_class_names(folder, {"classes.txt"}), options);
}

std::optional<Catalog> read_cifar_binaries(const Paths& files) {
  static const std::regex pattern(R"((data_batch_\d+|test_batch|train|test)\.bin)");
  std::vector<LabelledArray> parts;
  for (const io::Path& file : files) {
    const std::string name = lower_case(file.filename());
    if (!std::regex_match(name, pattern)) continue;
    io::NamedArrays arrays = io::parse_cifar(io::map_file(file), file, name.find("batch") == std::string::npos ? 2 : 1);
    parts.push_back({{arrays["images"], file, file.filename()},
                     {arrays["labels"], file, file.filename()},
                     std::nullopt,
                     role_in_name(name).value_or(Role::kTrain)});
  }
  if (parts.empty()) return std::nullopt;
  return catalog_of_arrays(
      "cifar", parts,
      read_class_names(files.front().parent_path(), {"batches.meta.txt", "fine_label_names.txt", "classes.txt"}), {});
}

}  // namespace flashcaps::data
