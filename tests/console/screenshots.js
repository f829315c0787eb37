// Remakes docs/console.png, and puts every page, light, dark and on a phone, in target/screenshots/.

import { join } from "node:path";
import { launch, repository } from "./harness.js";
import { sample, visit } from "./sample.js";

const LOOKS = {
  light: {},
  dark: { colorScheme: "dark" },
  phone: { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true },
};

const browser = await launch();
const { project, pages } = await sample(browser);
try {
  for (const [look, options] of Object.entries(LOOKS)) {
    const shoot = (page, name) => page.screenshot({ path: join(repository, `target/screenshots/${name}-${look}.png`) });
    const stranger = await project.page(options);
    await stranger.goto(project.url);
    await stranger.locator("h1").waitFor();
    await shoot(stranger, "sign-in");

    const page = await project.signedIn(["--subject", "reviewer"], options);
    for (const [name, address] of Object.entries(pages)) {
      await visit(page, address);
      await shoot(page, name);
      if (name === "approval" && look === "light") await page.screenshot({ path: join(repository, "docs/console.png") });
    }
  }
  if (project.faults.length > 0) throw new Error(project.faults.join("\n"));
} finally {
  await project.stop();
  await browser.close();
}
