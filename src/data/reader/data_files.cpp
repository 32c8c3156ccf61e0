#include "data/reader/data_files.h"

#include <ranges>

#include "base/hash.h"
#include "io/archive.h"

namespace flashcaps::data {
namespace {

// "a/b/c", "b/c" and "c"
std::vector<std::string_view> endings_of(std::string_view path) {
  std::vector<std::string_view> endings{path};
  for (size_t slash = 0; (slash = path.find('/', slash)) != std::string::npos;) endings.push_back(path.substr(++slash));
  return endings;
}

// "a/7" for "a/007", and for the "a/7.0" of a spreadsheet.
std::string unpadded(const std::string& path) {
  const size_t name = path.rfind('/') + 1;
  if (!path.ends_with(".0") && !path.substr(name).starts_with('0')) return path;
  return path.substr(0, name) + whole_number(path.substr(name)).value_or(path.substr(name));
}

std::string_view folder_in(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }

// Keeps only those that pass the test, if any does.
void narrow(std::vector<std::string>& files, const std::function<bool(const std::string&)>& test) {
  if (files.size() > 1 && std::ranges::any_of(files, test)) std::erase_if(files, std::not_fn(test));
}

}  // namespace

std::optional<Role> role_in_path(std::string_view path) {
  for (size_t start = 0, end = 0; (end = path.find('/', start)) != std::string_view::npos; start = end + 1) {
    if (const auto role = (start == 0 ? role_in_name : role_of_word)(path.substr(start, end - start))) return role;
  }
  return std::nullopt;
}

const io::Inventory& DataFiles::inventory() const {
  if (!inventory_) inventory_ = io::take_inventory(root_.empty() ? "." : root_);
  return *inventory_;
}

const Masks& DataFiles::masks() {
  if (!masks_) masks_ = find_masks(root_, images(), options_.repeats_a_run);
  return *masks_;
}

const Table& DataFiles::table(const std::string& name, const std::string& numbering) {
  if (const auto found = tables_.find({name, numbering}); found != tables_.end()) return found->second;
  const io::Bytes text = io::map_text(io::uncompressed(root_ / name));
  const auto exists = [this](const std::string& path) {
    return !path.empty() && !(ending_in(path).empty() && ending_in(unpadded(path)).empty());
  };
  Table opened(numbering.empty() ? text : table(numbering).with_paths_for_numbers(text), root_ / name, options_,
               exists);
  return tables_.emplace(std::pair(name, numbering), std::move(opened)).first->second;
}

// With a slash in front, only the whole path from the root matches.
std::span<const DataFiles::Ending> DataFiles::ending_in(const std::string& path) {
  if (endings_.empty()) {
    for (size_t at = 0; at < images().size(); ++at) {
      const std::string image = '/' + comparable(images()[at]);
      const size_t dot = image.rfind('.');
      const std::string bare = image.substr(0, dot > image.rfind('/') ? dot : std::string::npos);
      for (const std::string& name : std::set{image, bare, unpadded(bare)}) {
        for (const std::string_view ending : endings_of(name)) endings_.emplace_back(hash_bytes(ending), at);
      }
    }
    std::ranges::sort(endings_);
  }
  return std::ranges::equal_range(endings_, hash_bytes(comparable(path)), {}, &Ending::first);
}

std::span<const DataFiles::Ending> DataFiles::candidates(const std::string& folder, const Mention& mention,
                                                         bool have_moved) {
  for (const std::string& path : {mention.path, unpadded(mention.path)}) {
    if (const auto exact = ending_in(fmt::format("/{}{}", folder, path)); !exact.empty()) return exact;
    if (!have_moved) continue;
    const auto anywhere = ending_in(path);
    for (size_t at = 0; at < mention.clues.size() && anywhere.size() > 1; ++at) {
      if (const auto found = ending_in(fmt::format("{}/{}", mention.clues[at], path)); !found.empty()) return found;
    }
    if (!anywhere.empty()) return anywhere;
    for (const std::string_view ending : endings_of(path)) {
      for (const std::string& start : {folder, std::string()}) {
        if (const auto found = ending_in(fmt::format("/{}{}", start, ending)); !found.empty()) return found;
      }
    }
  }
  return {};
}

void DataFiles::find(const io::Path& table, std::optional<Role> split, std::vector<Mention>& mentions,
                     const std::function<bool(const std::string&)>& taken) {
  constexpr size_t kMostNamesakes = 64;
  const std::string folder(folder_in(table.native()));
  size_t as_written = 0;
  for (Mention& mention : mentions) {
    const std::string whole = (io::Path(folder) / mention.path).lexically_normal();
    std::error_code failure;
    // A bare name is quicker to find in the index.
    if (whole.find_first_of("./") != std::string::npos && std::filesystem::is_regular_file(root_ / whole, failure))
      mention.files = {whole};
    as_written += mention.files.size();
  }
  std::map<std::string, size_t, std::less<>> rows_by_folder;
  for (Mention& mention : mentions) {
    if (!mention.files.empty()) continue;
    // If most paths are right, one that is not must not be taken for a namesake elsewhere.
    for (const auto& [hash, at] :
         candidates(folder, mention, 2 * as_written <= mentions.size()) | std::views::take(kMostNamesakes)) {
      if (!taken(images()[at])) mention.files.push_back(images()[at]);
    }
    narrow(mention.files, [&](const std::string& file) { return !masks().kinds.contains(kind_of_file(file)); });
    narrow(mention.files, [&](const std::string& file) { return file.starts_with(folder); });
    // train/1.jpg for train.csv, and test/1.jpg for test.csv.
    narrow(mention.files, [&](const std::string& file) {
      return role_in_path(file.substr(file.starts_with(folder) ? folder.size() : 0)) == split.value_or(Role::kTrain);
    });
    // "part 2/1.jpg" for "labels of part 2.csv".
    narrow(mention.files, [&](const io::Path& file) {
      return file.has_parent_path() &&
             squeezed(table.stem().native()).ends_with(squeezed(file.parent_path().filename().native()));
    });
    for (const std::string& file : mention.files) ++rows_by_folder[std::string(folder_in(file))];
  }
  // A folder that has an image for every row is the table's, whatever namesakes others have.
  for (Mention& mention : mentions) {
    narrow(mention.files,
           [&](const std::string& file) { return rows_by_folder[std::string(folder_in(file))] >= mentions.size(); });
  }
}

}  // namespace flashcaps::data
