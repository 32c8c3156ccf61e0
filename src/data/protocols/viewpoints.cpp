#include <ATen/ATen.h>

#include <regex>

#include "data/protocols/protocols.h"
#include "data/source.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

struct EthView {
  io::Path file;
  bool is_at_equator;
};

// By class, and then by the object's number.
using EthObjects = std::map<std::string, std::map<int, std::map<std::string, EthView>>>;

EthObjects find_eth_views(const io::Path& source) {
  // Class and object, the angle down from the pole, and the azimuth.
  static const std::regex view_name(R"(([a-z]+)(\d{1,4})-(\d{3})-(\d{3})\.png)");
  EthObjects objects;
  for (const std::string& path : io::list_images(source)) {
    const std::string name = io::Path(path).filename();
    if (std::smatch parts; std::regex_match(name, parts, view_name))
      objects[parts[1]][std::stoi(parts[2])][name] = {source / path, parts[3] == "090"};
  }
  if (objects.empty()) throw Error("{} has no views of ETH-80, which are named as cow3-090-022.png", source.string());
  return objects;
}

}  // namespace

Generated new_viewpoints(const io::Path& source, const Copies& /*copies*/) {
  const Geometry geometry{{48, 48}, "stretch"};
  struct Views {
    std::vector<at::Tensor> images;
    std::vector<int64_t> labels, objects;
  };
  std::map<std::string, Views> splits;
  Generated generated;
  int64_t object = 0;
  for (const auto& [name, objects] : find_eth_views(source)) {
    // Of ten objects, five train, two validate and three test.
    for (size_t rank = 0; const auto& [number, views] : objects) {
      const size_t tenth = 10 * rank++ / objects.size();
      const std::string split = tenth < 5 ? "train" : tenth < 7 ? "val" : "test";
      for (const auto& [file_name, view] : views) {
        if (view.is_at_equator != (split == "train")) continue;
        const Picture picture = file_source("", {view.file}, {}).picture(0, geometry);
        if (picture.facts.channels != 3 || picture.facts.depth != Depth::k8Bit)
          throw Error("{} is not a colour image of 8 bits, as ETH-80's are", view.file.string());
        splits[split].images.push_back(geometry.fit(picture.pixels));
        splits[split].labels.push_back(std::ssize(generated.classes));
        splits[split].objects.push_back(object);
      }
      ++object;
    }
    generated.classes.push_back(name);
  }
  if (splits.size() < 3) throw Error("{} has too few of ETH-80's objects and views to hold any out", source.string());
  for (const auto& [name, views] : splits)
    generated.splits[name] = {at::stack(views.images), at::tensor(views.labels), at::tensor(views.objects)};
  return generated;
}

}  // namespace flashcaps::data
