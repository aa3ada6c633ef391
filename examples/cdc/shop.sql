CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL, tier text NOT NULL DEFAULT 'standard');
INSERT INTO customers (id, name) VALUES (1, 'Harbour Bakery'), (2, 'Corner Books');
