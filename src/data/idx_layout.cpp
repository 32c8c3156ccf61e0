#include "data/idx_layout.h"

#include <ATen/ATen.h>

#include <regex>
#include <set>
#include <sstream>

#include "base/errors.h"
#include "base/text.h"
#include "io/idx.h"

namespace flashcaps::data {
namespace {

namespace fs = std::filesystem;

struct FilePair {
  io::Path images;
  io::Path labels;
};

// By the part of their names that comes before "images" or "labels".
std::map<std::string, FilePair> pairs_in(const io::Path& folder) {
  static const std::regex pattern(R"((?!\.)(.*)(images|labels)[-._]idx\d[-._][a-z]+(\.gz)?)");
  std::map<std::string, FilePair> pairs;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = lower_case(entry.path().filename().string());
    std::smatch parts;
    if (entry.is_directory() || !std::regex_match(name, parts, pattern)) continue;
    io::Path& path = parts[2] == "images" ? pairs[parts[1]].images : pairs[parts[1]].labels;
    // torchvision keeps both the archive and its contents; the order of a listing must not choose.
    if (path.empty() || entry.path() < path) path = entry.path();
  }
  return pairs;
}

std::map<std::string, FilePair> find_pairs(const io::Path& path) {
  if (!fs::is_directory(path)) {
    auto pairs = pairs_in(path.has_parent_path() ? path.parent_path() : ".");
    const std::string name = lower_case(path.filename().string());
    std::erase_if(pairs, [&](const auto& pair) { return !name.starts_with(pair.first + "images"); });
    return pairs;
  }
  auto pairs = pairs_in(path);
  return pairs.empty() && fs::is_directory(path / "raw") ? pairs_in(path / "raw") : pairs;
}

std::string split_name(const std::string& prefix) {
  const auto has = [&](const char* word) { return prefix.find(word) != std::string::npos; };
  if (has("test") || has("t10k")) return "test";
  return has("val") && !has("train") ? "val" : "train";
}

// Its labels are still the file's numbers.
Split read_split(const FilePair& files) {
  if (files.labels.empty()) throw Error("{} has no labels file beside it", files.images.string());
  if (files.images.empty()) throw Error("{} has no images file beside it", files.labels.string());
  io::IdxArray<uint8_t> images = io::read_idx_bytes(files.images);
  io::IdxArray<int64_t> labels = io::read_idx_integers(files.labels);
  if (images.shape.size() == 3) images.shape.push_back(1);
  if (images.shape.size() != 4) {
    throw Error("{} has {} dimensions; images need [count, height, width], with or without channels",
                files.images.string(), images.shape.size());
  }
  if (images.values.empty()) throw Error("{} holds no images", files.images.string());
  if (std::ssize(labels.values) != images.shape[0]) {
    throw Error("{} holds {} images, but {} holds {} labels", files.images.string(), images.shape[0],
                files.labels.string(), labels.values.size());
  }
  at::Tensor pixels = at::from_blob(images.values.data(), images.shape, at::kByte);
  const bool channels_first = images.shape[1] <= 4 && images.shape[3] > 4;
  if (channels_first) pixels = pixels.permute({0, 2, 3, 1});
  return {pixels.clone(at::MemoryFormat::Contiguous), std::move(labels.values)};
}

// Line i of the file names label i. Without the file, a class is named by its number.
std::vector<std::string> class_names(const io::Path& path, const std::set<int64_t>& labels) {
  std::vector<std::string> names;
  if (!fs::exists(path)) {
    for (const int64_t label : labels) names.push_back(std::to_string(label));
    return names;
  }
  std::vector<std::string> lines;
  std::istringstream text(std::regex_replace(io::read_text(path), std::regex("\r\n?"), "\n"));
  for (std::string line; std::getline(text, line);) lines.push_back(trimmed(line));
  for (const int64_t label : labels) {
    if (label < 0 || label >= std::ssize(lines) || lines[label].empty()) {
      throw Error("{} has no name for label {}, which belongs on line {}", path.string(), label, label + 1);
    }
    if (std::ranges::count(names, lines[label]) > 0)
      throw Error("{} names two classes '{}'", path.string(), lines[label]);
    names.push_back(lines[label]);
  }
  return names;
}

}  // namespace

std::optional<Dataset> load_idx_layout(const io::Path& path) {
  const std::map<std::string, FilePair> pairs = find_pairs(path);
  if (pairs.empty()) return std::nullopt;
  Dataset dataset{.layout = "idx"};
  std::set<int64_t> labels;
  for (const auto& [prefix, files] : pairs) {
    const std::string name = split_name(prefix);
    if (dataset.splits.contains(name)) {
      throw Error("{} holds more than one {} split; keep one data set in a folder", path.string(), name);
    }
    const Split& split = dataset.splits[name] = read_split(files);
    labels.insert(split.labels.begin(), split.labels.end());
  }
  dataset.classes = class_names(pairs.begin()->second.images.parent_path() / "classes.txt", labels);
  const std::vector<int64_t> sorted(labels.begin(), labels.end());
  for (auto& [name, split] : dataset.splits) {
    for (int64_t& label : split.labels) label = std::ranges::lower_bound(sorted, label) - sorted.begin();
  }
  return dataset;
}

}  // namespace flashcaps::data
