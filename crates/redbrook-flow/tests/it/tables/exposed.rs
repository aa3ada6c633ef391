//! Reading a table from outside its job.

use redbrook_core::ErrorKind;
use redbrook_flow::{Items, Job, MemoryStore, StoredJob};

#[tokio::test(start_paused = true)]
async fn a_row_is_read_while_the_job_runs_and_after_it_has_finished() {
    let (stock, store) = (Items::<(String, Option<u32>)>::open(1), MemoryStore::new());
    let job = Job::new("shop").partitions(5);
    job.read(stock.clone())
        .key_by(|(item, _)| item.clone())
        .into_table_with(|(_, count)| count)
        .expose("stock");
    let job = job.start(store.clone()).await.unwrap();
    let stored = StoredJob::open(store, "shop").await.unwrap();
    let get = async |item: &str| stored.get::<u32>("stock", item).await.unwrap();
    assert_eq!(get("item 1").await, None);

    stock.extend(0, (0..50).map(|n| (format!("item {n}"), Some(n))));
    super::input::settle(&job).await;
    for n in 0..50 {
        assert_eq!(get(&format!("item {n}")).await, Some(n));
    }

    stock.extend(0, [("item 1".into(), None), ("item 2".into(), Some(9))]);
    stock.close();
    job.wait().await.unwrap();
    assert_eq!([get("item 1").await, get("item 2").await, get("item 3").await], [None, Some(9), Some(3)]);

    let wrong_type = stored.get::<Vec<String>>("stock", "item 2").await.unwrap_err();
    assert!(wrong_type.to_string().starts_with("table stock: what is stored cannot be read"), "{wrong_type}");
    let wrong_name = stored.get::<u32>("source-1", "item 2").await.unwrap_err();
    assert_eq!(wrong_name.kind(), ErrorKind::Invalid);
    assert!(wrong_name.to_string().ends_with(r#"are ["stock"]"#), "{wrong_name}");
}
