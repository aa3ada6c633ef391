//! A site's figures for the last minute: views, visitors, the top pages and latency.

use std::time::Duration;

use redbrook::services::Services;
use redbrook::services::rolling::Window;

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let services = Services::connect(&url).await?.prefix("example")?;
    let minute = Window::last(Duration::from_secs(60));
    let (views, visitors) = (services.counter("views", minute)?, services.uniques("visitors", minute)?);
    let (pages, latency) = (services.top_k("pages", minute)?, services.quantiles("latency", minute)?);

    for visit in 0..200_u32 {
        let visitor = format!("user-{}", visit % 25);
        let page = ["/", "/tea", "/", "/cart", "/tea", "/"][visit as usize % 6];
        tokio::try_join!(
            views.add(1),
            visitors.add(&visitor),
            pages.add(page, 1),
            latency.add(visit.into())
        )?;
    }

    println!("{} views by about {} visitors", views.total().await?, visitors.count().await?);
    println!("top pages: {:?}", pages.top(2).await?);
    if let Some(millis) = latency.read().await?.quantile(0.99) {
        println!("99% took at most {millis} ms");
    }
    Ok(())
}
