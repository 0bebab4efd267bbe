"""The placement page, against report.json and `pimc time --json`."""

from __future__ import annotations

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import onnx
from pages import ROOT, TINY, PageTest, contrast, numbers, pimc, quantities, term, titles_in_sight
from playwright.sync_api import Page, expect

MARKUP = "</script><!--<img src=x onerror=window.ran=1>{script}&amp;\"'"
SMALL_CORES = ["--cores", 9, "--xbars-per-core", 4]
QUICK = ["--random-weights", "--effort", "low"]
SEGMENTS = ["--chip", "sram-edge", "--cores", 2, "--xbar", "32x64", "--xbars-per-core", 8]
DIGITS = ROOT / "models/digits.onnx"
UNITS = ["crossbars", "vector", "scratchpad", "transfer"]


def busiest(core: dict[str, Any]) -> float:
    return max(core[unit] for unit in UNITS)


def listed_links(page: Page, panel: str) -> Counter[tuple[int, int]]:
    rows = page.locator(f"{panel} .links tbody tr").all_inner_texts()
    cells = [[int(n) for n in re.findall(r"\d+", row.replace(",", ""))] for row in rows]
    return Counter({(source, target): size for source, target, size in cells})


def drawn_links(page: Page) -> set[tuple[int, ...]]:
    links = page.eval_on_selector_all("#traffic path", "all => all.map(n => n.dataset.link)")
    return {tuple(map(int, link.split("-"))) for link in links}


def shares_on_mesh(page: Page) -> list[float]:
    return [float(label[:-1]) for label in page.locator("#labels .share").all_text_contents()]


class PlacementPage(PageTest):
    def report(self, model: Path, *flags: object) -> tuple[Page, dict[str, Any]]:
        bundle = self.folder / "bundle"
        pimc(model, "-o", bundle, *flags)
        pimc("report", bundle)
        return self.open(bundle / "report.html"), json.loads((bundle / "report.json").read_text())

    def timing(self) -> dict[str, Any]:
        return json.loads(pimc("time", self.folder / "bundle", "--json"))

    def assert_shares(self, page: Page, percentages: list[float]) -> None:
        for shown, wanted in zip(shares_on_mesh(page), percentages, strict=True):
            self.assertAlmostEqual(shown, wanted, delta=0.5)

    def check_core(self, page: Page, report: dict[str, Any]) -> None:
        core = max(report["cores"], key=lambda core: core["crossbars"])
        page.click(f'#mesh [data-core="{core["id"]}"]')
        panel, chip = page.locator("#core-details"), report["chip"]
        self.assertEqual(panel.locator("h2").inner_text(), f"Core {core['id']}")
        for name, text in {
            "position": "column {}, row {}".format(*core["position"]),
            "crossbars": f"{core['crossbars']} of {chip['crossbars_per_core']}",
            "scratchpad": f"{core['local_bytes']:,} of {chip['local_bytes']:,} bytes",
            "instructions": f"{sum(core['instructions'].values()):,}",
        }.items():
            self.assertEqual(term(page, "#core-details", name), text)
        self.assertEqual(panel.locator(".crossbars [data-layer]").count(), core["crossbars"])
        buffers = sum(len(unit["buffers"]) for unit in core["units"])
        self.assertEqual(panel.locator(".scratchpad .buffer").count(), buffers)
        sent = sum(link["bytes"] for link in report["traffic"] if link["from"] == core["id"])
        self.assert_shows(term(page, "#core-details", "traffic"), sent)
        links = {(link["from"], link["to"]): link["bytes"] for link in report["traffic"]}
        own = {ends: size for ends, size in links.items() if core["id"] in ends}
        self.assertEqual(listed_links(page, "#core-details"), own)
        program = self.folder / f"bundle/core_{core['id']}.pim"
        cells = page.locator("#programs .chosen td").all_text_contents()
        self.assertEqual(cells[2], f"{program.stat().st_size:,}")

    def check_layer(self, page: Page, report: dict[str, Any]) -> None:
        index, layer = max(enumerate(report["layers"]), key=lambda pair: pair[1]["crossbars"])
        page.click(f'#layers [data-layer="{index}"] td')
        panel = page.locator("#layer-details")
        self.assertEqual(panel.locator("h2").text_content(), layer["name"])
        for name in ("copies", "crossbars", "instructions"):
            shown = term(page, "#layer-details", name)
            self.assertEqual(shown, f"{layer[name.replace('copies', 'replicas')]:,}")
        self.assertEqual(numbers(page, "#mesh .involved", "core"), sorted(layer["cores"]))
        self.assertEqual(numbers(page, "#timeline .chosen", "layer"), [index])
        tensors = [index for tensor in report["tensors"] if tensor["layer"] == index]
        self.assertEqual(numbers(page, "#tensors .chosen", "layer"), tensors)

    def test_components_show_their_energy_and_area(self) -> None:
        page, report = self.report(TINY, "--chip", "reram-edge", "--cores", 4)
        energies = report["efficiency"]["energy_pj_by_component"]
        areas = report["efficiency"]["area_mm2_by_component"]
        rows = page.locator("#components tbody tr").all()
        cells = [row.locator("td").all_text_contents() for row in rows]
        self.assertEqual({name for name, *_ in cells}, energies.keys() | areas.keys())
        for name, energy, _, area, _ in cells:
            self.assertEqual([bool(energy), bool(area)], [name in energies, name in areas])
            if energy:
                self.assert_shows(energy, energies[name])
            if area:
                self.assertEqual(float(area.removesuffix(" mm²")), float(f"{areas[name]:.4g}"))

    def test_a_core_and_a_layer_match_the_report(self) -> None:
        page, report = self.report(TINY, *SMALL_CORES)
        self.check_core(page, report)
        self.check_layer(page, report)
        self.assertGreater(page.locator("#timeline .critical").count(), 0)
        page.click("#clear")
        self.assertEqual(page.locator(".chosen").count(), 0)
        page.check("#lighter-links")
        self.assertEqual(page.locator("#traffic path").count(), len(report["traffic"]))

    def test_a_thousand_cores_of_densenet(self) -> None:
        model = ROOT / "models/zoo/densenet121.onnx"
        page, report = self.report(model, "--cores", 1000, *QUICK)
        self.assertEqual(page.locator("#mesh [data-core]").count(), 1000)
        self.check_core(page, report)
        self.check_layer(page, report)

    def test_tables_sort_and_the_mesh_recolours(self) -> None:
        page, report = self.report(TINY, *SMALL_CORES)
        counts = [layer["instructions"] for layer in report["layers"]]
        for descending in (True, False):
            page.click('#layers th:has-text("instructions")')
            shown = [counts[index] for index in numbers(page, "#layers tbody tr", "layer")]
            self.assertEqual(shown, sorted(counts, reverse=descending))
        pictures = set()
        for colouring in ("layer", "crossbars", "busy"):
            page.select_option("#colouring", colouring)
            pictures.add(page.locator("#mesh").screenshot())
        self.assertEqual(len(pictures), 3)

    def test_markup_in_names_stays_text(self) -> None:
        model = onnx.load(TINY)
        graph = model.graph
        for part in (*graph.node, *graph.initializer, *graph.input, *graph.output):
            part.name = MARKUP + part.name
        for node in graph.node:
            node.input[:] = [MARKUP + name for name in node.input]
            node.output[:] = [MARKUP + name for name in node.output]
        path = self.folder / "<img src=x onerror=alert(1)>.onnx"
        onnx.save(model, path)
        page, report = self.report(path)
        self.assertTrue(any("<img" in layer["name"] for layer in report["layers"]))
        self.check_core(page, report)
        self.check_layer(page, report)
        self.assertEqual(page.inner_text("h1"), report["model"])
        self.assertEqual(page.locator("img").count(), 0)

    def test_the_times_are_those_of_pimc_time(self) -> None:
        page, _ = self.report(TINY, *SMALL_CORES)
        timing = self.timing()
        for name in ("latency", "interval"):
            self.assert_shows(term(page, "#facts", name), timing[f"{name}_ns"])
        causes = page.locator("#overview dl").first.inner_text()
        self.assert_shows(causes, *(part["ns"] for part in timing["critical_path"]["by_cause"]))
        for index, layer in enumerate(timing["layers"]):
            row = page.inner_text(f'#layers [data-layer="{index}"]')
            self.assert_shows(row, layer["critical_ns"], layer["start_ns"], layer["end_ns"])

        most = max(timing["layers"], key=lambda layer: layer["critical_ns"])
        share = most["critical_ns"] / timing["latency_ns"]
        self.assertIn(f"path: {share:.1%}", page.inner_text("#verdict"))
        page.click("#verdict a")
        self.assertEqual(page.text_content("#layer-details h2"), most["name"])

    def test_busy_time_has_numbers_and_a_scale_that_fits(self) -> None:
        page, _ = self.report(TINY, *SMALL_CORES)
        shares = [100 * busiest(core) for core in self.timing()["cores"] if core["end_ns"]]
        page.select_option("#colouring", "busy")
        self.assert_shares(page, shares)
        ticks = [float(tick[:-1]) for tick in page.locator(".ticks span").all_inner_texts()]
        self.assertTrue(0 <= min(shares) - ticks[0] <= 1 and 0 <= ticks[-1] - max(shares) <= 1)

    def test_the_slowest_stage_of_a_throughput_mapping_is_named(self) -> None:
        page, report = self.report(TINY, "--cores", 16, "--objective", "throughput")
        timing, times, outlined = self.timing(), [], Counter[int]()
        stages = numbers(page, "#stages tbody tr", "stage")
        self.assertGreater(len(stages), 1)
        self.assertEqual(numbers(page, "#outlines path", "stage"), stages)
        for stage in stages:
            page.click(f'#stages [data-stage="{stage}"] td')
            cores = numbers(page, "#mesh .involved", "core")
            outlined.update(cores)
            times += quantities(term(page, "#stage-details", "time"))
            # No faster than its busiest unit, and no slower than the chip that it is a part of.
            work = max(busiest(timing["cores"][core]) for core in cores) * timing["latency_ns"]
            self.assertTrue(0.9 * work <= times[-1] <= 1.01 * timing["interval_ns"], (work, times))
        used = {core for layer in report["layers"] for core in layer["cores"]}
        self.assertEqual(outlined, Counter(used))
        slowest = times.index(max(times))
        self.assertEqual(numbers(page, "#slowest a, #outlines .slowest", "stage"), [slowest] * 2)
        self.assert_shows(page.inner_text("#slowest"), max(times), timing["interval_ns"])

    def test_the_slowest_stage_is_the_one_that_was_starved(self) -> None:
        _, report = self.report(TINY)
        names = [layer["name"] for layer in report["layers"]]
        mapping = self.folder / "mapping.json"
        # One core has two thirds of the layers, and each other layer has its own.
        for crowded in (range(6), range(3, 9)):
            cores = [[0 if index in crowded else index + 1] for index in range(len(names))]
            pins = {name: {"cores": own} for name, own in zip(names, cores, strict=True)}
            mapping.write_text(json.dumps({"layers": pins}))
            page, _ = self.report(TINY, "--cores", 12, "--mapping", mapping)
            page.click("#slowest a")
            self.assertEqual(numbers(page, "#stage-details tbody tr", "layer"), list(crowded))
            alone = quantities(page.inner_text("#slowest"))[0]
            self.assertGreater(alone, 0.8 * self.timing()["interval_ns"])

    def test_the_layers_own_links_add_up_to_the_traffic(self) -> None:
        page, report = self.report(TINY, *SMALL_CORES)
        page.check("#lighter-links")
        total = Counter[tuple[int, int]]()
        for index in range(len(report["layers"])):
            page.click(f'#layers [data-layer="{index}"] td')
            own = listed_links(page, "#layer-details")
            self.assertEqual(drawn_links(page), set(own))
            total += own
        self.assertEqual(total, {(it["from"], it["to"]): it["bytes"] for it in report["traffic"]})

    def test_no_buffer_hides_another(self) -> None:
        page, _ = self.report(TINY)
        page.click('#mesh [data-core="0"]')
        boxes = [buffer.bounding_box() for buffer in page.locator(".buffer").all()]
        self.assertGreater(len(boxes), 10)
        self.assertTrue(all(a["y"] + a["height"] <= b["y"] for a, b in pairwise(boxes)))

    def test_a_choice_comes_into_sight_and_sorting_goes_to_the_top(self) -> None:
        page, report = self.report(ROOT / "models/peer/squeezenet.onnx", *QUICK)
        last = report["tensors"][-1]["layer"]
        for width, layer in [(1400, last), (1400, 0), (700, last), (700, 0)]:
            page.set_viewport_size({"width": width, "height": 1000})
            page.click(f'#layers [data-layer="{layer}"] td')
            expect(page.locator("#layer-details h2")).to_be_in_viewport(ratio=1)
            table, heading, row = (
                page.locator(f"#tensors {part}").first.bounding_box()
                for part in ("", "th", ".chosen")
            )
            self.assertGreaterEqual(row["y"] + 1, heading["y"] + heading["height"])
            self.assertLess(row["y"], table["y"] + table["height"])
        page.eval_on_selector("#layers", "list => list.scrollTop = 200")
        page.click('#layers th:has-text("critical")')
        self.assertEqual(page.eval_on_selector("#layers", "list => list.scrollTop"), 0)

    def test_controls_and_mesh_agree_after_back_and_forward(self) -> None:
        page, report = self.report(TINY, *SMALL_CORES)
        page.check("#lighter-links")
        page.select_option("#colouring", "busy")
        page.uncheck("#show-traffic")
        page.click('#mesh [data-core="1"]')
        page.goto("about:blank")
        for step, colouring, traffic, chosen in [
            (page.go_back, "busy", False, 1),
            (page.go_back, "busy", False, 0),
            (page.go_back, "busy", True, 0),
            (page.go_back, "layer", True, 0),
            (page.go_forward, "busy", True, 0),
            (page.go_forward, "busy", False, 0),
        ]:
            step()
            expect(page.locator("#colouring")).to_have_value(colouring)
            expect(page.locator(".ramp")).to_have_count(int(colouring == "busy"))
            expect(page.locator("#show-traffic")).to_be_checked(checked=traffic)
            expect(page.locator("#traffic path")).to_have_count(traffic * len(report["traffic"]))
            expect(page.locator("#mesh .chosen")).to_have_count(chosen)

    def test_text_is_legible_with_a_layer_chosen(self) -> None:
        page, _ = self.report(TINY, *SMALL_CORES)
        page.click("#verdict a")
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            for text, ground in [
                (("#labels text", "fill"), ("#ground", "fill")),
                (("#layers .chosen td", "color"), ("#layers .chosen", "backgroundColor")),
                ((".hint", "color"), ("#layers .chosen", "backgroundColor")),
                (("#verdict a", "color"), ("header", "backgroundColor")),
            ]:
                self.assertGreater(contrast(page, text, ground), 4.5, (scheme, text))

    def test_a_flow_shows_its_branches_where_it_records_them(self) -> None:
        file = self.folder / "page.html"
        pimc("report", ROOT / "tests/fixtures/format-1/bundle", "-o", file)
        page = self.open(file)
        self.assertEqual(page.locator(".flow").count(), page.locator("#tensors tbody tr").count())
        self.assertEqual(page.locator(".via").count(), 0)

        stored = page.text_content("#data")
        data = json.loads(stored)
        stops = [
            {"buffer": "DDR"},
            {"buffer": "L1", "from": [0], "via": ["load", "mesh"]},
            {"buffer": "UB", "from": [0], "via": "load"},
            {"buffer": "L0A", "from": [1, 2]},
        ]
        flow = [{"level": stop["buffer"], "bytes": 0, "noc_bytes": 0, **stop} for stop in stops]
        data["report"]["tensors"] = [{"name": "x", "layer": 0, "bytes": 2048, "flow": flow}]
        data["report"]["kernels"] = {"cells": 4000, "stored": 70}
        file.write_text(file.read_text().replace(stored, json.dumps(data)))
        page.reload()
        lines = [" ".join(line.split()) for line in page.locator(".flow").all_inner_texts()]
        expected = ["1 DDR load, mesh → 2 L1", "↳ 1 DDR load → 3 UB", "↳ 2 L1 + 3 UB → 4 L0A"]
        self.assertEqual(lines, expected)
        self.assert_shows(page.inner_text("#tensors tbody tr"), 2048)
        self.assertIn("store 70 of their 4,000 cells", page.inner_text("#kernels"))

    def test_segments_show_programming_beside_running(self) -> None:
        page, report = self.report(DIGITS, *SEGMENTS, "--chips", 2)
        turns = self.timing()["segments"]
        rows = page.locator("#segments tbody tr").all_inner_texts()
        for row, turn in zip(rows, turns, strict=True):
            self.assert_shows(row, turn["program_ns"], turn["run_ns"])
        written = sum(turn["program_ns"] > 0 for turn in turns)
        self.assertGreater(written, 1)
        self.assertEqual(page.locator("#timeline .programming").count(), written)
        self.assertEqual(page.locator("#timeline .link").count(), 1)
        self.assertIn(term(page, "#facts", "verdict"), self.timing()["critical_path"]["verdict"])

        last = len(turns) - 1
        page.click(f'#segments [data-segment="{last}"] td')
        self.assert_shows(term(page, "#segment-details", "running"), turns[last]["run_ns"])
        layers = report["layers"][-len(report["segments"][last]["layers"]) :]
        cores = sorted({core for layer in layers for core in layer["cores"]})
        self.assertEqual(numbers(page, "#mesh .involved", "core"), cores)
        self.assertGreaterEqual(cores[0], 2)
        page.click(f'#mesh [data-core="{cores[0]}"]')
        self.assertIn("1, as its core", term(page, "#core-details", "chip"))

    def test_state_leads_the_page_and_shows_its_cores(self) -> None:
        flags = ["--state", "auto", "--dim", "T=1", "--dim", "P=200", "--local-memory", "2KiB"]
        page, report = self.report(ROOT / "tests/fixtures/decoder.onnx", *flags, "--cores", 4)
        rate = 1e9 / self.timing()["latency_ns"]
        self.assertTrue(page.inner_text("#facts").startswith("tokens"))
        self.assertIn(f"{rate:,.0f} tokens/s", term(page, "#facts", "tokens"))
        kept, carried = page.locator("#state tbody tr").all_inner_texts()
        self.assertRegex(kept, "past_key_values.0.key.*scratchpads")
        self.assertRegex(carried, "past_key_values.0.value.*global memory")
        self.assert_shows(kept, 2 * 200 * 8)

        page.click("#state tbody tr td")
        holders = [core for core in report["cores"] if "state_bytes" in core]
        self.assertEqual(numbers(page, "#mesh .involved", "core"), [core["id"] for core in holders])
        page.select_option("#colouring", "state")
        self.assertIn("holds state", page.inner_text("#mesh-legend"))
        page.click(f'#mesh [data-core="{holders[0]["id"]}"]')
        held = f"{holders[0]['state_bytes']:,} bytes"
        self.assertEqual(term(page, "#core-details", "state"), held)

    def test_a_chosen_segment_shows_its_own_figures_and_links(self) -> None:
        page, report = self.report(DIGITS, *SEGMENTS, "--chips", 2)
        page.select_option("#colouring", "busy")
        for index, turn in enumerate(report["segments"]):
            folder, first = self.folder / "bundle" / turn["folder"], 2 * turn["chip"]
            own = json.loads((folder / "report.json").read_text())
            timing = json.loads(pimc("time", folder, "--json"))
            page.click(f'#segments [data-segment="{index}"] td')
            at_work = [core for core in timing["cores"] if core["end_ns"]]
            self.assert_shares(page, [100 * busiest(core) for core in at_work])
            links = {(first + it["from"], first + it["to"]): it["bytes"] for it in own["traffic"]}
            self.assertEqual(drawn_links(page), set(links))
            self.assert_shows(term(page, "#segment-details", "energy"), timing["energy_pj"])
            causes = [part["ns"] for part in timing["critical_path"]["by_cause"]]
            self.assert_shows(page.inner_text("#segment-details .causes"), *causes)
            rows = page.locator("#layers tbody tr").all_inner_texts()
            for row, layer in zip(rows, timing["layers"], strict=True):
                self.assert_shows(row, layer["critical_ns"], layer["start_ns"], layer["end_ns"])
            self.assertEqual(page.locator("#tensors tbody tr:visible").count(), len(own["tensors"]))

            page.click(f'#mesh [data-core="{first}"]')
            instructions = sum(own["cores"][0]["instructions"].values())
            self.assertEqual(term(page, "#core-details", "instructions"), f"{instructions:,}")
            self.assertEqual(listed_links(page, "#core-details"), links)
        page.click("#clear")
        self.assertEqual(page.locator("#layers tbody tr").count(), len(report["layers"]))

    def test_the_slowest_segment_is_named(self) -> None:
        page, report = self.report(DIGITS, *SEGMENTS)
        times = [turn["program_ns"] + turn["run_ns"] for turn in report["segments"]]
        named = numbers(page, "#slowest a, #segments .slowest", "segment")
        self.assertEqual(named, [times.index(max(times))] * 2)
        self.assert_shows(page.inner_text("#slowest"), max(times))

        page, report = self.report(TINY, "--cores", 8, "--chips", 3, "--objective", "throughput")
        times = report["pipeline"]["chip_interval_ns"]
        self.assertEqual(numbers(page, "#slowest a", "segment"), [times.index(max(times))])
        self.assert_shows(page.inner_text("#slowest"), max(times))

    def test_the_latest_click_wins(self) -> None:
        page, _ = self.report(TINY, "--cores", 16, "--objective", "throughput")
        self.check_latest_click_wins(page, '#stages [data-stage="1"] td')
        page, _ = self.report(DIGITS, *SEGMENTS, "--chips", 2)
        self.check_latest_click_wins(page, "#segments tbody tr:last-child td")

    def check_latest_click_wins(self, page: Page, group: str) -> None:
        """After any other click, each must show what it shows alone."""
        clicks = ["#verdict a", '#mesh [data-core="0"]', group]

        def after(*order: str) -> tuple[object, ...]:
            page.evaluate("location.hash = ''")
            for selector in order:
                page.click(selector)
            title = page.locator("#details h2").first.inner_text().split(" in segment")[0]
            involved = numbers(page, "#mesh .involved", "core") if "Core" not in title else []
            return title, involved, drawn_links(page)

        for latest in clicks:
            alone = after(latest)
            for earlier in set(clicks) - {latest}:
                self.assertEqual(after(earlier, latest), alone, (earlier, latest))

    def test_busy_shares_of_a_throughput_mapping_are_of_the_interval(self) -> None:
        page, _ = self.report(TINY, "--cores", 16, "--objective", "throughput")
        timing = self.timing()
        overlap = timing["latency_ns"] / timing["interval_ns"]
        self.assertGreater(overlap, 1.5)
        page.select_option("#colouring", "busy")
        at_work = [core for core in timing["cores"] if core["end_ns"]]
        self.assert_shares(page, [100 * overlap * busiest(core) for core in at_work])
        self.assertIn("of the interval", page.inner_text("#mesh-legend"))
        page.click('#mesh [data-core="0"]')
        self.assertIn("of the interval", term(page, "#core-details", "busy"))

    def test_flows_start_in_ddr_name_their_readers_and_can_be_filtered(self) -> None:
        page, report = self.report(TINY, *SMALL_CORES)
        rows = page.locator("#tensors tbody tr")
        self.assertRegex(rows.first.locator(".flow").first.inner_text(), r"^DDR")
        names = [layer["name"] for layer in report["layers"]]
        readers = [{it.get("layer") for it in one["flow"]} - {None} for one in report["tensors"]]
        for row, tensor, layers in zip(rows.all(), report["tensors"], readers, strict=True):
            shown = set(row.locator("a").all_text_contents())
            self.assertEqual(shown, {names[layer] for layer in layers - {tensor["layer"]}})

        def listed() -> list[str]:
            return page.locator("#tensors tbody tr:visible td:first-child").all_text_contents()

        every = [tensor["name"] for tensor in report["tensors"]]
        page.fill("#flow-filter", "WEIGHTS block")
        wanted = [name for name in every if name.startswith("block") and name.endswith("weights")]
        self.assertEqual(listed(), wanted)
        page.reload()
        self.assertEqual(listed(), wanted)
        page.fill("#flow-filter", "")
        rows.first.locator("a").click()
        self.assertEqual(page.text_content("#layer-details h2"), names[1])
        page.check("#own-flows")
        own = [name for name, layers in zip(every, readers, strict=True) if 1 in layers]
        self.assertEqual(listed(), own)

    def test_lines_leave_the_mesh_in_sight_and_are_the_heaviest(self) -> None:
        page, report = self.report(ROOT / "models/peer/squeezenet.onnx", "--cores", 64, *QUICK)
        script = "all => all.reduce((sum, path) => sum + path.getTotalLength(), 0)"
        self.assertLess(page.eval_on_selector_all("#traffic path", script), 1.5 * 64)
        drawn = drawn_links(page)
        sizes = {(it["from"], it["to"]): it["bytes"] for it in report["traffic"]}
        left_out = max(size for ends, size in sizes.items() if ends not in drawn)
        self.assertGreaterEqual(min(sizes[ends] for ends in drawn), left_out)
        legend = page.inner_text("#mesh-legend")
        self.assertIn(f"the {len(drawn)} heaviest of the {len(sizes):,} links", legend)
        page.check("#lighter-links")
        self.assertEqual(len(drawn_links(page)), 300)

    def test_tables_fit_whatever_the_length_of_the_names(self) -> None:
        model = onnx.load(DIGITS)
        prefix = "/model/decoder/layers.10/self_attention/output_projection/"
        for part in (*model.graph.node, *model.graph.initializer, *model.graph.input):
            part.name = prefix + part.name
        for node in model.graph.node:
            node.input[:] = [prefix + name for name in node.input]
            node.output[:] = [prefix + name for name in node.output]
        model.graph.output[0].name = prefix + model.graph.output[0].name
        onnx.save(model, self.folder / "long.onnx")
        page, _ = self.report(self.folder / "long.onnx", *SEGMENTS)
        for table in ("#segments", "#layers", "#components", "#tensors"):
            titles = page.locator(f"{table} th").all_text_contents()
            self.assertEqual(titles_in_sight(page, table), titles)
        script = "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth).length"
        self.assertEqual(page.eval_on_selector_all("#layers td", script), 0)

    def test_stored_bundles_show_each_of_their_parts(self) -> None:
        for name in ("format-1/bundle", "format-2", "format-2-segments", "format-2-state"):
            bundle = ROOT / "tests/fixtures" / name
            pimc("report", bundle, "-o", self.folder / "page.html")
            page = self.open(self.folder / "page.html")
            layers = json.loads((bundle / "report.json").read_text())["layers"]
            for index, layer in enumerate(layers):
                page.click(f'#layers [data-layer="{index}"] td')
                self.assertEqual(page.text_content("#layer-details h2"), layer["name"])
            page.click('#mesh [data-core="0"]')
            self.assertIn("latency", term(page, "#core-details", "busy"))
