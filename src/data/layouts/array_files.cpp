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

void propose(Proposals& all, const char* layout, const io::Path& path,
             const std::function<std::optional<Catalog>()>& read) {
  Proposal proposal{
      layout, path,
      std::filesystem::is_directory(path)
          ? fmt::format("the {} files in {}", layout == std::string("arrays") ? "array" : layout, path.string())
          : path.string()};
  proposal.attempt(read);
  if (proposal.catalog || proposal.failure) all.push_back(std::move(proposal));
}

}  // namespace

Proposals propose_arrays(const io::Inventory& files, const ReadOptions& options) {
  std::map<io::Path, Paths> by_folder;
  for (const std::string& name : files.others) {
    const std::string extension = io::extension_of(name);
    if (extension != ".txt" && extension != ".xml" && extension != ".json")
      by_folder[(files.root / name).parent_path()].push_back(files.root / name);
  }
  Proposals all;
  std::map<io::Path, std::vector<Paths>> of_splits;  // train/images.npy and test/images.npy, by the folder above.
  for (const auto& [folder, paths] : by_folder) {
    propose(all, "idx", folder, [&] { return read_idx_files(paths, options); });
    propose(all, "cifar", folder, [&] { return read_cifar_binaries(paths); });
    const Paths arrays = those(paths, is_array_file);
    if (arrays.empty() || std::cmp_greater(std::ranges::count_if(arrays, is_npy), kMostLooseArrays)) continue;
    if (folder != (files.root / "any").parent_path() && role_of_word(folder.filename().native())) {
      of_splits[folder.parent_path()].push_back(arrays);
      continue;
    }
    propose(all, "arrays", folder, [&] { return read_array_files({arrays}, options); });
  }
  for (const auto& [folder, splits] : of_splits)
    propose(all, "arrays", folder, [&] { return read_array_files(splits, options); });
  return all;
}

Proposals propose_array_file(const io::Path& file, const ReadOptions& options) {
  const auto beside = [&](const auto& test) { return those(io::list_folder(io::folder_of(file)).files, test); };
  Proposals all;
  if (const auto name = idx_name(file)) {
    const auto belongs = [&](const io::Path& other) {
      return idx_name(other).value_or(IdxName{"/"}).prefix == name->prefix;
    };
    propose(all, "idx", file, [&] { return read_idx_files(beside(belongs), options); });
  } else if (is_npy(file)) {
    // The labels are in another file, of the same split.
    ReadOptions of_file = options;
    of_file.given.images_key = file.stem();
    const auto belongs = [&](const io::Path& other) {
      return is_npy(other) && role_in_name(other.filename().native()) == role_in_name(file.filename().native());
    };
    propose(all, "arrays", file, [&] { return read_array_files({beside(belongs)}, of_file); });
  } else if (is_array_file(file)) {
    propose(all, "arrays", file, [&] { return read_array_files({Paths{file}}, options); });
  } else {
    propose(all, "cifar", file, [&] { return read_cifar_binaries({file}); });
  }
  return all;
}

}  // namespace flashcaps::data
