// Which files of arrays belong together.
#include "data/layouts/array_files.h"

namespace flashcaps::data {
namespace {

// More .npy files in a folder are images, one each.
constexpr size_t kMostLooseArrays = 64;

template <class Test>
Paths those(Paths paths, const Test& test) {
  std::erase_if(paths, std::not_fn(test));
  return paths;
}

bool is_npy(const io::Path& file) { return io::extension_of(file) == ".npy"; }

void add_guess(Guesses& all, const std::string& layout, const io::Path& path,
               const std::function<std::optional<Catalog>()>& read) {
  const bool is_folder = std::filesystem::is_directory(path);
  Guess guess{is_folder ? fmt::format("the {} files in {}", layout == "arrays" ? "array" : layout, path.string())
                        : path.string(),
              path};
  guess.attempt([&] { guess.catalog = read().value_or(Catalog()); });
  guess.catalog.reading.layout = layout;
  if (guess.failure || !guess.catalog.sources.empty()) all.push_back(std::move(guess));
}

}  // namespace

Guesses guess_arrays(const DataFiles& files, const ReadOptions& options) {
  std::map<io::Path, Paths> by_folder;
  for (const std::string& name : files.others()) {
    const std::string extension = io::extension_of(name);
    if (extension != ".txt" && extension != ".xml" && extension != ".json")
      by_folder[(files.root() / name).parent_path()].push_back(files.root() / name);
  }
  Guesses all;
  std::map<io::Path, std::vector<Paths>> of_splits;  // train/images.npy and test/images.npy, by the folder above.
  for (const auto& [folder, paths] : by_folder) {
    add_guess(all, "idx", folder, [&] { return read_idx_files(paths, options); });
    add_guess(all, "cifar", folder, [&] { return read_cifar_binaries(paths); });
    const Paths arrays = those(paths, is_array_file);
    if (arrays.empty() || std::cmp_greater(std::ranges::count_if(arrays, is_npy), kMostLooseArrays)) continue;
    if (folder != (files.root() / "any").parent_path() && role_of_word(folder.filename().native())) {
      of_splits[folder.parent_path()].push_back(arrays);
      continue;
    }
    add_guess(all, "arrays", folder, [&] { return read_array_files({arrays}, options); });
  }
  for (const auto& [folder, splits] : of_splits)
    add_guess(all, "arrays", folder, [&] { return read_array_files(splits, options); });
  return all;
}

Guesses guess_array_file(const io::Path& file, const ReadOptions& options) {
  const auto beside = [&](const auto& test) { return those(io::list_folder(io::folder_of(file)).files, test); };
  Guesses all;
  if (const auto name = idx_name(file)) {
    const auto belongs = [&](const io::Path& other) {
      return idx_name(other).value_or(IdxName{"/"}).prefix == name->prefix;
    };
    add_guess(all, "idx", file, [&] { return read_idx_files(beside(belongs), options); });
  } else if (is_npy(file)) {
    // The labels are in another file, of the same split.
    ReadOptions of_file = options;
    of_file.given.images_key = file.stem();
    const auto belongs = [&](const io::Path& other) {
      return is_npy(other) && role_in_name(other.filename().native()) == role_in_name(file.filename().native());
    };
    add_guess(all, "arrays", file, [&] { return read_array_files({beside(belongs)}, of_file); });
  } else if (is_array_file(file)) {
    add_guess(all, "arrays", file, [&] { return read_array_files({Paths{file}}, options); });
  } else {
    add_guess(all, "cifar", file, [&] { return read_cifar_binaries({file}); });
  }
  return all;
}

}  // namespace flashcaps::data
